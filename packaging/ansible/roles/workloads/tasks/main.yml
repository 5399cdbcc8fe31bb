- name: Declare the workloads
  numapin.numapin.workload:
    name: "{{ item.name }}"
    state: "{{ item.state | default(omit) }}"
    unit: "{{ item.unit | default(omit) }}"
    request: "{{ item.request | default(omit) }}"
    live: "{{ item.live | default(omit) }}"
  loop: "{{ numapin_workloads }}"
  loop_control:
    label: "{{ item.name }}"

- name: Run the daemon
  ansible.builtin.systemd:
    name: numapin.service
    state: started
    enabled: true
  when: numapin_daemon | bool
