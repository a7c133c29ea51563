-- topology.db in format 1. Every later release must open it, so never edit this file.
CREATE TABLE objects (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    json TEXT NOT NULL,
    PRIMARY KEY (kind, name)
);
INSERT INTO objects VALUES ('Node', 'n1', '{"apiVersion":"v1","kind":"Node","metadata":{"labels":{"kubernetes.io/hostname":"n1","rack":"r1"},"name":"n1"},"status":{"allocatable":{"nvidia.com/gpu":"8","pods":"110"},"conditions":[{"status":"True","type":"Ready"}]}}');
INSERT INTO objects VALUES ('Topology', 'network', '{"apiVersion":"kueue.x-k8s.io/v1beta1","kind":"Topology","metadata":{"name":"network"},"spec":{"levels":[{"nodeLabel":"rack"},{"nodeLabel":"kubernetes.io/hostname"}]}}');
PRAGMA user_version = 1;
