BEGIN TRANSACTION;
CREATE TABLE claims (
        name TEXT PRIMARY KEY,
        cgroup TEXT UNIQUE,
        light INTEGER NOT NULL,  -- running in a scope of ours, with no CPU or device to itself
        shares TEXT NOT NULL,    -- its sets of shared CPUs, separated by spaces
        claim TEXT NOT NULL
    );
INSERT INTO "claims" VALUES('upf','/system.slice/test-upf.service',0,'','{"version": 1, "request": {"name": "upf", "millicpus": 2000, "limit_millicpus": 2000, "hugepages": {"2097152": 8388608}, "vfs": {"fronthaul": 1}, "anti_affinity": "upfs", "qos_reason": "it asks for whole CPUs", "unit": "test-upf.service"}, "placement": {"name": "upf", "exclusive": true, "cpus": "8-9", "mems": "1", "memory": [{"node": 1, "page_bytes": 2097152, "size_bytes": 8388608}], "devices": [{"pci_address": "0000:81:10.0", "pool": "fronthaul", "node": 1, "pf": "0000:81:00.0", "vf_index": 0}]}, "state": "active", "kind": "declared", "boot_id": "9c14b93b-20d5-4b4f-ae56-0fe678f335c6", "cgroup": "/system.slice/test-upf.service", "cgroup_id": 17449, "unit": "test-upf.service", "keep": "/etc/numapin/workloads.d/upf.toml", "fence": "root", "steers_irqs": true, "settings": {"cpuset.mems": "1", "cpuset.cpus": "8-9", "cpu.max": ""}, "undo": {"settings": {"cpuset.mems": "", "cpuset.cpus": "", "cpu.max": ""}, "drop_ins": [], "devices": {"0000:81:10.0": {"up": false, "addresses": [], "vlan": 0}}}, "unmovable_irqs": [30, 31]}');
INSERT INTO "claims" VALUES('shared','/numapin_shared.slice/numapin-shared.scope',1,'0-15','{"version": 1, "request": {"name": "shared", "millicpus": 500, "limit_millicpus": 500, "memory_bytes": 67108864, "qos_reason": "it asks for both CPU and memory"}, "placement": {"name": "shared", "exclusive": false, "cpus": "0-15", "mems": "0-1", "memory": [{"node": 0, "page_bytes": 0, "size_bytes": 33554432}, {"node": 1, "page_bytes": 0, "size_bytes": 33554432}], "quota_millicpus": 500, "weight": 59}, "state": "active", "kind": "process", "boot_id": "9c14b93b-20d5-4b4f-ae56-0fe678f335c6", "cgroup": "/numapin_shared.slice/numapin-shared.scope", "cgroup_id": 17782, "unit": "numapin-shared.scope", "settings": {"cpu.max": "50000 100000", "cpu.weight": "59"}, "undo": {"origin": "/system.slice/lab-shell.service"}}');
INSERT INTO "claims" VALUES('own','/numapin.slice/numapin-own.scope',0,'','{"version": 1, "request": {"name": "own", "millicpus": 1000, "limit_millicpus": 1000, "near": ["enp65s0"], "qos_reason": "it asks for whole CPUs"}, "placement": {"name": "own", "exclusive": true, "cpus": "1", "mems": "0", "near": ["0000:41:00.0"]}, "state": "active", "kind": "process", "boot_id": "9c14b93b-20d5-4b4f-ae56-0fe678f335c6", "cgroup": "/numapin.slice/numapin-own.scope", "cgroup_id": 17897, "unit": "numapin-own.scope", "fence": "root", "steers_irqs": true, "settings": {"cpuset.mems": "0", "cpuset.cpus": "1", "cpu.max": ""}, "undo": {"origin": "/system.slice/lab-shell.service"}, "unmovable_irqs": [39]}');
INSERT INTO "claims" VALUES('u','/system.slice/test-u.service',0,'','{"version": 1, "request": {"name": "u", "millicpus": 1000, "limit_millicpus": 1000, "qos_reason": "it asks for whole CPUs", "unit": "test-u.service"}, "placement": {"name": "u", "exclusive": true, "cpus": "2", "mems": "0"}, "state": "active", "kind": "adopted", "boot_id": "9c14b93b-20d5-4b4f-ae56-0fe678f335c6", "cgroup": "/system.slice/test-u.service", "cgroup_id": 17947, "unit": "test-u.service", "fence": "root", "steers_irqs": true, "settings": {"cpuset.mems": "0", "cpuset.cpus": "2", "cpu.max": ""}, "undo": {"settings": {"cpuset.mems": "", "cpuset.cpus": "", "cpu.max": ""}, "drop_ins": []}, "unmovable_irqs": [40]}');
INSERT INTO "claims" VALUES('cache',NULL,0,'','{"version": 1, "request": {"name": "cache", "millicpus": 1000, "limit_millicpus": 1000, "qos_reason": "it asks for whole CPUs"}, "placement": {"name": "cache", "exclusive": true, "cpus": "3", "mems": "0"}, "state": "idle", "kind": "container", "keep": "/var/lib/numapin"}');
INSERT INTO "claims" VALUES('vm1',NULL,0,'0-3,5-7 8-9,11-15 0-3,5-9,11-15','{"version": 1, "request": {"name": "vm1", "millicpus": 4000, "limit_millicpus": 4000, "memory_bytes": 67108864, "spec": {"hw:numa_nodes": "2", "hw:cpu_policy": "mixed", "hw:cpu_dedicated_mask": "1,3", "hw:emulator_threads_policy": "share"}, "qos_reason": "it asks for whole CPUs"}, "placement": {"name": "vm1", "exclusive": true, "cpus": "4,10", "mems": "0-1", "memory": [{"node": 0, "page_bytes": 0, "size_bytes": 33554432}, {"node": 1, "page_bytes": 0, "size_bytes": 33554432}], "cells": [{"node": 0, "vcpus": "0-1", "pins": [[1, 4]], "shared": "0-3,5-7", "page_bytes": 0, "size_bytes": 33554432}, {"node": 1, "vcpus": "2-3", "pins": [[3, 10]], "shared": "8-9,11-15", "page_bytes": 0, "size_bytes": 33554432}], "emulator": "0-3,5-9,11-15"}, "state": "idle", "kind": "vm", "keep": "/var/lib/numapin"}');
CREATE TABLE counters (name TEXT PRIMARY KEY, value REAL NOT NULL);
INSERT INTO "counters" VALUES('whole',1.0);
INSERT INTO "counters" VALUES('requests',112.0);
INSERT INTO "counters" VALUES('seconds',5.5873806972999958e+01);
INSERT INTO "counters" VALUES('bucket 2.5',5.0);
INSERT INTO "counters" VALUES('errors 2',2.0);
INSERT INTO "counters" VALUES('bucket 0.25',15.0);
INSERT INTO "counters" VALUES('bucket 1',40.0);
INSERT INTO "counters" VALUES('bucket 0.1',17.0);
INSERT INTO "counters" VALUES('bucket 5',2.0);
INSERT INTO "counters" VALUES('errors 1',5.0);
INSERT INTO "counters" VALUES('bucket 0.025',2.0);
INSERT INTO "counters" VALUES('bucket 0.5',31.0);
INSERT INTO "counters" VALUES('repairs',3.0);
CREATE TABLE cpus (
        cpu INTEGER PRIMARY KEY,
        name TEXT NOT NULL REFERENCES claims ON DELETE CASCADE
    );
INSERT INTO "cpus" VALUES(1,'own');
INSERT INTO "cpus" VALUES(2,'u');
INSERT INTO "cpus" VALUES(3,'cache');
INSERT INTO "cpus" VALUES(4,'vm1');
INSERT INTO "cpus" VALUES(8,'upf');
INSERT INTO "cpus" VALUES(9,'upf');
INSERT INTO "cpus" VALUES(10,'vm1');
CREATE TABLE devices (
        pci_address TEXT PRIMARY KEY,
        name TEXT NOT NULL REFERENCES claims ON DELETE CASCADE
    );
INSERT INTO "devices" VALUES('0000:81:10.0','upf');
CREATE TABLE light_memory (
        name TEXT NOT NULL REFERENCES claims ON DELETE CASCADE,
        node INTEGER NOT NULL,
        page_bytes INTEGER NOT NULL,
        size_bytes INTEGER NOT NULL,
        PRIMARY KEY (name, node, page_bytes)
    ) WITHOUT ROWID;
INSERT INTO "light_memory" VALUES('shared',0,0,33554432);
INSERT INTO "light_memory" VALUES('shared',1,0,33554432);
CREATE INDEX claims_by_weight ON claims (light, shares);
CREATE INDEX light_memory_by_node ON light_memory (node, page_bytes, size_bytes);
COMMIT;
PRAGMA user_version = 1;
