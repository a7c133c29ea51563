"""Random nodes, pods and storage, as Kubernetes objects. Few values, so that rules often bite."""

from gangyard.manifests.templates import PREFERRED, REQUIRED

HOST, ZONE, RACK = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "example.com/rack"
OLD_ZONE, REGION = "failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/region"
CORDON = "node.kubernetes.io/unschedulable"
NOT_READY = "node.kubernetes.io/not-ready"
ONCE, MANY, ONE_POD = "ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod"
NODES = [f"n{number}" for number in range(10)]

_NODE_LABELS = {ZONE: "abc", RACK: "pqrs", "size": "123"}
_POD_LABELS = {"app": "uvwxy", "version": "12"}


class Dice:
    """Names of namespaces, classes and volumes start with `prefix`."""

    def __init__(self, random, prefix):
        self.random, self.prefix = random, prefix
        self.namespaces = [f"{prefix}-{name}" for name in ("one", "two", "three")]
        self.classes = [f"{prefix}-{name}" for name in ("static", "zonal", "any", "immediate")]
        self.claims = [f"claim-{number}" for number in range(14)]

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *options):
        return self.random.choice(options)

    def some(self, options, most=2):
        return self.random.sample(list(options), self.random.randint(1, most))

    def maybe(self, probability, make, most=2):
        count = self.random.randint(1, most) if self.chance(probability) else 0
        return [make() for _ in range(count)]

    def labels(self, choices):
        return {key: self.pick(*values) for key, values in choices.items() if self.chance(0.85)}

    def requirement(self, choices):
        key = self.pick(*choices)
        operator = self.pick("In", "In", "In", "NotIn", "Exists", "DoesNotExist")
        if key == "size" and self.chance(0.5):
            return {"key": key, "operator": self.pick("Gt", "Lt"), "values": ["2"]}
        values = self.some(choices[key]) if operator.endswith("In") else []
        return {"key": key, "operator": operator, "values": values}

    def node(self, name):
        labels = self.labels(_NODE_LABELS) | {HOST: name}
        if ZONE not in labels and self.chance(0.5):
            labels[self.pick(OLD_ZONE, REGION)] = "a"
        effects = ("NoSchedule", "NoExecute", "PreferNoSchedule", "PreferNoSchedule")
        keys = self.some(("red", "blue")) if self.chance(0.4) else []
        taints = [{"key": key, "value": "yes", "effect": self.pick(*effects)} for key in keys]
        cordoned, ready = self.chance(0.12), self.chance(0.92)
        taints += [{"key": CORDON, "effect": "NoSchedule"}] * (cordoned and self.chance(0.5))
        taints += [{"key": NOT_READY, "effect": "NoSchedule"}] * (not ready)
        amounts = {"cpu": "8", "pods": self.pick("3", "99", "99", "99")}
        amounts |= {f"example.com/not-{other}": "1" for other in NODES if other != name}
        return {
            "metadata": {"name": name, "labels": labels},
            "spec": {"taints": taints, "unschedulable": cordoned},
            "status": {
                "allocatable": amounts,
                "capacity": amounts,
                "conditions": [{"type": "Ready", "status": str(ready)}],
            },
        }

    def node_term(self):
        if self.chance(0.2):
            operator = self.pick("In", "NotIn")
            field = {"key": "metadata.name", "operator": operator, "values": [self.pick(*NODES)]}
            return {"matchFields": [field]}
        return {"matchExpressions": self.maybe(0.95, lambda: self.requirement(_NODE_LABELS))}

    def selecting(self, labels, keys):
        """The fields that select pods, for a pod with these labels."""
        if self.chance(0.05):
            return {}
        if self.chance(0.15):
            return {"labelSelector": {}} | ({self.pick(*keys): ["app"]} if self.chance(0.7) else {})
        if self.chance(0.3):
            return {"labelSelector": {"matchExpressions": [self.requirement(_POD_LABELS)]}}
        app = labels["app"] if "app" in labels and self.chance(0.5) else self.pick(*"uvwxy")
        more = {self.pick(*keys): ["version"]} if self.chance(0.3) else {}
        return {"labelSelector": {"matchLabels": {"app": app}}} | more

    def pod_term(self, labels):
        term = self.selecting(labels, ("matchLabelKeys", "mismatchLabelKeys"))
        if self.chance(0.3):
            term["namespaces"] = self.some(self.namespaces)
        if self.chance(0.3):
            term["namespaceSelector"] = self.pick({}, {"matchLabels": {"team": self.pick(*"ab")}})
        return term | {"topologyKey": self.pick(HOST, HOST, ZONE, RACK)}

    def spread(self, labels, key, when):
        rule = {"topologyKey": key, "maxSkew": self.pick(1, 1, 2), "whenUnsatisfiable": when}
        for policy in "nodeAffinityPolicy", "nodeTaintsPolicy":
            if self.chance(0.6):
                rule[policy] = self.pick("Honor", "Ignore")
        if when == "DoNotSchedule" and self.chance(0.3):
            rule["minDomains"] = self.pick(2, 3, 4)
        return rule | self.selecting(labels, ("matchLabelKeys",))

    def container(self, name, host_network, taken):
        ports = []
        for number in self.maybe(0.9 if host_network else 0.2, lambda: self.pick(80, 81, 82)):
            if number not in taken:
                taken.add(number)
                port = {"containerPort": number, "protocol": self.pick("TCP", "TCP", "UDP")}
                if self.chance(0.5):
                    port["hostIP"] = self.pick("0.0.0.0", "127.0.0.1", "127.0.0.2")
                ports.append(port | ({"hostPort": number} if self.chance(0.7) else {}))
        return {"name": name, "image": "none", "ports": ports}

    def pod(self, required=0.25, preferred=0.0, volumes=0.0):
        """The arguments are the chances of each kind of rule."""
        labels, taken, host_network = self.labels(_POD_LABELS), set(), self.chance(0.1)

        def weighted(name, make):
            return self.maybe(preferred, lambda: {"weight": self.pick(1, 30, 100), name: make()})

        def terms():
            return {
                REQUIRED: self.maybe(required, lambda: self.pod_term(labels)),
                PREFERRED: weighted("podAffinityTerm", lambda: self.pod_term(labels)),
            }

        nodes = {PREFERRED: weighted("preference", self.node_term)}
        if alternatives := self.maybe(required, self.node_term):
            nodes[REQUIRED] = {"nodeSelectorTerms": alternatives}
        main = self.container("main", host_network, taken)
        first = self.container("first", host_network, taken)
        tolerations = (
            {"key": "red", "operator": "Exists"},
            {"key": "blue", "value": self.pick("yes", "no")},
            {"key": CORDON, "operator": "Exists"},
            {"operator": "Exists", "effect": self.pick("", "NoSchedule", "PreferNoSchedule")},
        )
        spec = {
            "hostNetwork": host_network,
            "containers": [main | {"resources": {"requests": {"cpu": self.pick(*"0001")}}}],
            "initContainers": [first | ({"restartPolicy": "Always"} if self.chance(0.5) else {})],
            "nodeSelector": {"size": self.pick(*"123")} if self.chance(required / 3) else {},
            "tolerations": self.some(tolerations) if self.chance(0.6) else [],
            "affinity": {"nodeAffinity": nodes, "podAffinity": terms(), "podAntiAffinity": terms()},
            "topologySpreadConstraints": [
                self.spread(labels, key, when)
                for when, chance in (
                    ("DoNotSchedule", 1.5 * required),
                    ("ScheduleAnyway", preferred),
                )
                for key in (self.some((HOST, ZONE, RACK)) if self.chance(chance) else ())
            ],
            "volumes": [
                {"name": f"v{index}"} | source
                for index, source in enumerate(self.volume_sources(volumes))
            ],
        }
        mounts = [{"name": v["name"], "mountPath": f"/{v['name']}"} for v in spec["volumes"]]
        spec["containers"][0]["volumeMounts"] = mounts
        return {"metadata": {"labels": labels}, "spec": spec}

    def spreading_pod(self):
        """Its one rule counts most pods, so that the lowest domain matters."""
        pod = self.pod(0)
        key = self.pick(ZONE, RACK, HOST)
        rule = self.spread({}, key, "DoNotSchedule") | {"minDomains": self.pick(1, 3, 20)}
        rule["labelSelector"] = {"matchExpressions": [{"key": "app", "operator": "Exists"}]}
        rule.pop("matchLabelKeys", None)
        nodes = {"matchExpressions": [self.requirement(_NODE_LABELS)]}
        pod["spec"]["affinity"]["nodeAffinity"][REQUIRED] = {"nodeSelectorTerms": [nodes]}
        pod["spec"]["topologySpreadConstraints"] = [rule]
        return pod

    def mounting_pod(self, source):
        """Nothing but its one volume keeps it off a node."""
        container = {"name": "main", "image": "none"}
        spec = {
            "containers": [container | {"volumeMounts": [{"name": "v", "mountPath": "/v"}]}],
            "tolerations": [{"operator": "Exists"}],
            "volumes": [{"name": "v"} | source],
        }
        return {"metadata": {}, "spec": spec}

    def volume_sources(self, chance):
        if self.chance(chance):
            for name in self.some([*self.claims, "absent"], self.pick(1, 1, 2)):
                yield {"persistentVolumeClaim": {"claimName": name}}
        for spec in self.maybe(chance / 2, lambda: self.claim_spec(self.classes[:3])):
            yield {"ephemeral": {"volumeClaimTemplate": {"spec": spec}}}

    def claim_spec(self, classes):
        spec = {
            "accessModes": [self.pick(ONCE, ONCE, ONCE, MANY)],
            "resources": {"requests": {"storage": self.pick("1Gi", "2Gi", "3Gi")}},
            "volumeMode": self.pick(*["Filesystem"] * 7, "Block"),
        }
        if self.chance(0.9):
            spec["storageClassName"] = self.pick(classes[0], *classes)
        if self.chance(0.3):
            spec["selector"] = {"matchLabels": {"speed": "fast"}}
        return spec

    def storage_classes(self):
        static, zonal, anywhere, immediate = self.classes
        waits = {"volumeBindingMode": "WaitForFirstConsumer", "provisioner": "example.com/disk"}
        allowed = [
            {"matchLabelExpressions": [{"key": key, "values": self.some(_NODE_LABELS[key])}]}
            for key in self.some((ZONE, RACK))
        ]
        default = {"storageclass.kubernetes.io/is-default-class": "true"}
        return [
            waits | {"metadata": {"name": static}, "provisioner": "kubernetes.io/no-provisioner"},
            waits
            | {"metadata": {"name": zonal, "annotations": default}, "allowedTopologies": allowed},
            waits | {"metadata": {"name": anywhere}},
            {"metadata": {"name": immediate}, "provisioner": "example.com/disk"},
        ]

    def volume(self, name):
        labels = {"speed": self.pick("fast", "slow")}
        if self.chance(0.4):
            labels[self.pick(ZONE, ZONE, OLD_ZONE, REGION)] = "__".join(self.some("abc"))
        spec = {
            "capacity": {"storage": self.pick("1Gi", "2Gi", "4Gi")},
            "accessModes": self.pick([ONCE], [ONCE], [ONCE, MANY]),
            "volumeMode": self.pick(*["Filesystem"] * 7, "Block"),
            "storageClassName": self.pick(self.classes[0], *self.classes[:2]),
            "csi": {"driver": "disk.example.com", "volumeHandle": name},
        }
        if self.chance(0.9):
            local = {"key": HOST, "operator": "In", "values": self.some(NODES)}
            terms = [{"matchExpressions": [local]}] if self.chance(0.6) else [self.node_term()]
            spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}
        return {"metadata": {"name": name, "labels": labels}, "spec": spec}
