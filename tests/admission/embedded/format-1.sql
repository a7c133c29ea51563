-- A store of format 1, with every field and state. Never edit it: such stores exist.
BEGIN TRANSACTION;
CREATE TABLE histories (
        namespace TEXT NOT NULL,
        name TEXT NOT NULL,
        json TEXT NOT NULL,
        PRIMARY KEY (namespace, name)
    );
INSERT INTO "histories" VALUES('team','default','{"consumed":{"nvidia.com/gpu":7.25},"sampled_at":1767225600000}');
CREATE TABLE objects (
        kind TEXT NOT NULL,
        namespace TEXT NOT NULL,
        name TEXT NOT NULL,
        json TEXT NOT NULL,
        PRIMARY KEY (kind, namespace, name)
    );
INSERT INTO "objects" VALUES('ResourceFlavor','','gpu','{"apiVersion":"kueue.x-k8s.io/v1beta2","kind":"ResourceFlavor","metadata":{"name":"gpu"},"spec":{}}');
INSERT INTO "objects" VALUES('ClusterQueue','','main','{"apiVersion":"kueue.x-k8s.io/v1beta2","kind":"ClusterQueue","metadata":{"name":"main"},"spec":{"namespaceSelector":{},"preemption":{"withinClusterQueue":"LowerPriority"},"resourceGroups":[{"coveredResources":["nvidia.com/gpu"],"flavors":[{"name":"gpu","resources":[{"name":"nvidia.com/gpu","nominalQuota":16}]}]}]}}');
INSERT INTO "objects" VALUES('ClusterQueue','','checked','{"apiVersion":"kueue.x-k8s.io/v1beta2","kind":"ClusterQueue","metadata":{"name":"checked"},"spec":{"admissionChecksStrategy":{"admissionChecks":[{"name":"budget"}]},"namespaceSelector":{},"preemption":{"withinClusterQueue":"LowerPriority"},"resourceGroups":[{"coveredResources":["nvidia.com/gpu"],"flavors":[{"name":"gpu","resources":[{"name":"nvidia.com/gpu","nominalQuota":16}]}]}]}}');
INSERT INTO "objects" VALUES('AdmissionCheck','','budget','{"apiVersion":"kueue.x-k8s.io/v1beta2","kind":"AdmissionCheck","metadata":{"name":"budget"},"spec":{"controllerName":"example.com/budget"}}');
INSERT INTO "objects" VALUES('LocalQueue','team','default','{"apiVersion":"kueue.x-k8s.io/v1beta2","kind":"LocalQueue","metadata":{"name":"default","namespace":"team"},"spec":{"clusterQueue":"main"}}');
INSERT INTO "objects" VALUES('LocalQueue','team','checked','{"apiVersion":"kueue.x-k8s.io/v1beta1","kind":"LocalQueue","metadata":{"name":"checked","namespace":"team"},"spec":{"clusterQueue":"checked"}}');
INSERT INTO "objects" VALUES('WorkloadPriorityClass','','low','{"apiVersion":"kueue.x-k8s.io/v1beta2","kind":"WorkloadPriorityClass","metadata":{"name":"low"},"value":-3}');
CREATE TABLE started (
        name TEXT NOT NULL PRIMARY KEY,
        request TEXT NOT NULL
    );
INSERT INTO "started" VALUES('team/gone','c907e4071b2fbf0016e36e9b');
CREATE TABLE watch (
        history_id TEXT NOT NULL,
        revision INTEGER NOT NULL
    );
INSERT INTO "watch" VALUES('0123456789abcdef',42);
CREATE TABLE workloads (
        sequence INTEGER PRIMARY KEY,
        request TEXT NOT NULL,
        json TEXT NOT NULL
    );
INSERT INTO "workloads" VALUES(1,'0682e0a1181691ef03aa5283','{"uid":"uid-admitted","namespace":"team","name":"admitted","spec":{"queue":"default","pod_sets":[{"name":"main","count":1,"requests":{"nvidia.com/gpu":8}}],"priority":9},"created_at":1767225600000,"sequence":1,"labels":{"team":"x"},"trace":"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01","status":{"state":"Admitted","attempt":1,"grant":{"cluster_queue":"main","pod_sets":[{"name":"main","count":1,"flavors":{"nvidia.com/gpu":"gpu"},"usage":{"nvidia.com/gpu":8},"nodes":["a"]}],"reserved_at":1767225600001,"admitted_at":1767225600002},"readiness":{"ready":true,"since":1767225600003}}}');
INSERT INTO "workloads" VALUES(2,'0c0ca6233f1df351d1d91001','{"uid":"uid-evicting","namespace":"team","name":"evicting","spec":{"queue":"default","pod_sets":[{"name":"main","count":1,"requests":{"nvidia.com/gpu":8}}]},"created_at":1767225600000,"sequence":2,"status":{"state":"Evicting","attempt":1,"grant":{"cluster_queue":"main","pod_sets":[{"name":"main","count":1,"flavors":{"nvidia.com/gpu":"gpu"},"usage":{"nvidia.com/gpu":8},"nodes":["b"]}],"reserved_at":1767225600001,"admitted_at":1767225600002},"eviction":{"cause":"Preempted","message":"Preempted by team/preempting.","at":1767225600005,"deadline":4102444800000,"ground":"InClusterQueue"}}}');
INSERT INTO "workloads" VALUES(3,'aab8c8376fcfda5b3b6d7272','{"uid":"uid-preempting","namespace":"team","name":"preempting","spec":{"queue":"default","pod_sets":[{"name":"main","count":1,"requests":{"nvidia.com/gpu":8}}],"priority":5},"created_at":1767225600000,"sequence":3,"status":{"state":"Preempting","attempt":1,"grant":{"cluster_queue":"main","pod_sets":[{"name":"main","count":1,"flavors":{"nvidia.com/gpu":"gpu"},"usage":{"nvidia.com/gpu":8},"nodes":["b"]}],"reserved_at":1767225600001},"victims":[{"uid":"uid-evicting","attempt":1,"ground":"InClusterQueue"}]}}');
INSERT INTO "workloads" VALUES(4,'44382dd8b16a9b4924f166ff','{"uid":"uid-reserved","namespace":"team","name":"reserved","spec":{"queue":"checked","pod_sets":[{"name":"main","count":1,"requests":{"nvidia.com/gpu":8}}],"lease_seconds":3600},"created_at":1767225600000,"sequence":4,"status":{"state":"Reserved","attempt":2,"grant":{"cluster_queue":"checked","pod_sets":[{"name":"main","count":1,"flavors":{"nvidia.com/gpu":"gpu"},"usage":{"nvidia.com/gpu":8},"nodes":["c"]}],"reserved_at":1767225600001},"checks":[{"name":"budget","message":"asking","changed_at":1767225600004,"retries":1}]}}');
INSERT INTO "workloads" VALUES(5,'421221d9bd2506c03cda8161','{"uid":"uid-waiting","namespace":"team","name":"waiting","spec":{"queue":"default","pod_sets":[{"name":"workers","count":4,"requests":{"nvidia.com/gpu":8,"cpu":1500},"min_count":2,"node_selector":{"pool":"a"},"node_affinity":[{"labels":[{"key":"zone","operator":"In","values":["x","y"]}],"fields":[{"key":"metadata.name","operator":"NotIn","values":["z"]}]}],"tolerations":[{"key":"gpu","value":"yes","effect":"NoExecute","seconds":30},{"key":"spot","exists":true}],"topology":{"tier":"rack","required":true,"tree":"network"},"rank_label":"rank"},{"name":"driver","count":1,"topology":{"tier":2}}],"priority":-3,"priority_class":"low","active":false,"max_run_seconds":7200,"lease_seconds":60,"unsupported":["pod anti-affinity"]},"created_at":1767225600000,"sequence":5,"status":{"attempt":3,"checks":[{"name":"budget","state":"Rejected","message":"over budget","changed_at":1767225600006},{"name":"capacity","state":"Retry","message":"later","changed_at":1767225600006,"retry_after_seconds":30,"retries":2},{"name":"licence","state":"Ready"}],"eviction":{"cause":"Deactivated","message":"Rejected by budget.","at":1767225600006,"deadline":1767225630006,"deactivation":"AdmissionCheck"},"reclaimable":{"workers":1},"queued_at":1767225600007,"requeue_at":1767225600008,"readiness_timeouts":2,"past_run_ms":1234,"futile_preemptions":1}}');
INSERT INTO "workloads" VALUES(6,'381b1c52feef8f05c6983d03','{"uid":"uid-succeeded","namespace":"team","name":"succeeded","spec":{"queue":"default","pod_sets":[{"name":"main","count":1,"requests":{"nvidia.com/gpu":8}}]},"created_at":1767225600000,"sequence":6,"owner":"job","status":{"state":"Finished","attempt":1,"grant":{"cluster_queue":"main","pod_sets":[{"name":"main","count":1,"flavors":{"nvidia.com/gpu":"gpu"},"usage":{"nvidia.com/gpu":8},"nodes":["a"]}],"reserved_at":1767225600001,"admitted_at":1767225600002},"outcome":{"result":"Succeeded","at":1767225600009,"message":"it''s done"}}}');
INSERT INTO "workloads" VALUES(7,'c3c1fb28ac91656417204a3b','{"uid":"uid-failed","namespace":"team","name":"failed","spec":{"queue":"default","pod_sets":[{"name":"main","count":1,"requests":{"nvidia.com/gpu":8}}]},"created_at":1767225600000,"sequence":7,"owner":"other","status":{"state":"Finished","outcome":{"result":"Failed","at":1767225600010}}}');
INSERT INTO "workloads" VALUES(8,'0a0a2c3aa22a86a6c7ffce7c','{"uid":"uid-cancelled","namespace":"team","name":"cancelled","spec":{"queue":"default","pod_sets":[{"name":"main","count":1,"requests":{"nvidia.com/gpu":7}}]},"created_at":1767225600000,"sequence":8,"labels":{"added":"later"},"status":{"state":"Finished","outcome":{"result":"Cancelled","at":1767225600011}}}');
COMMIT;
PRAGMA user_version = 1;
