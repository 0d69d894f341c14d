"""NVIDIA MIG instances. A CUDA process may enumerate only the first one that CUDA_VISIBLE_DEVICES lists."""

import os


def list_mig_instances() -> list[str]:
    """The entries of CUDA_VISIBLE_DEVICES if all of them are MIG instances, else an empty list."""
    entries = [entry.strip() for entry in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if entry.strip()]
    return entries if all(entry.startswith("MIG-") for entry in entries) else []


def select_mig_instance(worker_index: int) -> None:
    """Rotates CUDA_VISIBLE_DEVICES so that cuda:0 is this worker's instance. Call it before CUDA is initialised."""
    if instances := list_mig_instances():
        offset = worker_index % len(instances)
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(instances[offset:] + instances[:offset])
