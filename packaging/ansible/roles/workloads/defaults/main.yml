# Each item has the options of the module numapin.numapin.workload.
numapin_workloads: []
# Whether numapin.service is started, and enabled for the next boot.
numapin_daemon: true
