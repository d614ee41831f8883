"""What one sandbox is made of in Kubernetes."""

from typing import Any

from .backend import CAPABILITIES, Options

Json = dict[str, Any]

# The guest runs under this lock and the pod waits for it, so a pod ends even if mom was killed.
HOLD = ("flock", "--close", "/run/guest.lock")
_WAIT = f"trap exit TERM; {{ sleep 60; {' '.join(HOLD)} true; }} & wait"
_OWN = "mom/sandbox"


def claim(name: str, options: Options) -> Json:
    size = {"requests": {"storage": f"{options.disk_mb}Mi"}}
    spec = {"accessModes": ["ReadWriteOnce"], "resources": size}
    return _object("v1", "PersistentVolumeClaim", name, spec)


def policy(name: str, options: Options, closed: list[str], opened: list[str]) -> Json:
    blocks = [{"cidr": "0.0.0.0/0", "except": closed}, *({"cidr": cidr} for cidr in opened)]
    egress = [
        {"to": [{"ipBlock": block} for block in blocks]},
        # Clusters keep their resolvers in too many different places to name one.
        {"ports": [{"protocol": protocol, "port": 53} for protocol in ("UDP", "TCP")]},
    ]
    spec = {
        "podSelector": {"matchLabels": {_OWN: name}},
        "policyTypes": ["Ingress", "Egress"],
        "egress": egress if options.network else [],
    }
    return _object("networking.k8s.io/v1", "NetworkPolicy", name, spec)


def pod(name: str, image: str, options: Options) -> Json:
    memory, disk = options.memory_mb, options.disk_mb
    container = {
        "name": "sandbox",
        "image": image,
        "command": ["bash", "-c", _WAIT],
        "resources": {
            "limits": {"memory": f"{memory}Mi", "ephemeral-storage": f"{disk}Mi"},
            # Left out, these would equal the limits, and few sandboxes would fit on a node.
            "requests": {
                "cpu": "50m",
                "memory": f"{min(memory, 128)}Mi",
                "ephemeral-storage": f"{min(disk, 256)}Mi",
            },
        },
        "securityContext": {
            "runAsUser": 0,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"], "add": CAPABILITIES},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "volumeMounts": [
            {"name": "files", "mountPath": f"/{kept}", "subPath": kept}
            for kept in ("workspace", "skills")
        ],
    }
    spec = {
        "containers": [container],
        "volumes": [{"name": "files", "persistentVolumeClaim": {"claimName": name}}],
        "hostname": "sandbox",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
    }
    return _object("v1", "Pod", name, spec)


def _object(version: str, kind: str, name: str, spec: Json) -> Json:
    metadata = {"name": name, "labels": {"app.kubernetes.io/managed-by": "mom", _OWN: name}}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}
