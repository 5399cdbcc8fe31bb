namespace: numapin
name: numapin
version: 0.2.0
readme: README.md
authors: [The numapin project]
description: Declares workloads to numapin, the NUMA placement agent.
license: [Apache-2.0]
