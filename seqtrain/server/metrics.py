"""What the server counts, for Prometheus. No label holds anything that a client has written."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Counters:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "seqtrain_requests", "Finished requests.", ["route", "status"], registry=registry
        )
        self.seconds = Histogram(
            "seqtrain_request_seconds", "From arrival to the end.", ["route"], registry=registry
        )
        self.queue = Gauge("seqtrain_queue", "Places that requests hold.", registry=registry)
        self.batch_examples = Histogram(
            "seqtrain_batch_examples",
            "Examples in a batch.",
            ["model"],
            buckets=[2**power for power in range(11)],
            registry=registry,
        )
