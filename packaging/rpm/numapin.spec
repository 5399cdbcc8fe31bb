Name:           numapin
Version:        0.2.0
Release:        1%{?dist}
Summary:        NUMA placement agent that verifies its own work
License:        Apache-2.0
Source0:        %{name}-%{version}.tar.gz

BuildRequires:  clang
BuildRequires:  gcc
BuildRequires:  glibc-static
BuildRequires:  python3-devel
BuildRequires:  python3-shtab
BuildRequires:  systemd-rpm-macros
Requires:       dbus
Requires:       libbpf >= 1
Suggests:       python3-bcc

%description
numapin keeps a workload's CPUs, memory, huge pages and SR-IOV functions on one
NUMA node, through cgroup v2 cpusets, and proves it from the kernel with eBPF.
It places processes, systemd units, containers, pods and libvirt guests, and
needs no orchestrator.

%prep
%autosetup

%generate_buildrequires
%pyproject_buildrequires

%build
%pyproject_wheel

%install
%pyproject_install
%pyproject_save_files numapin
PYTHONPATH=%{buildroot}%{python3_sitearch} packaging/install %{buildroot}

%check
PYTHONPATH=%{buildroot}%{python3_sitearch} %{python3} -B -m numapin --version

%post
%systemd_post numapin.service

%triggerin -- podman
%{_libexecdir}/numapin/podman-hooks add || :

%preun
%systemd_preun numapin.service
if [ $1 -eq 0 ]; then
    %{_libexecdir}/numapin/podman-hooks remove || :
    # Docker's containers remember their runtime's name, so it stays, and is now the next one.
    cp -P --remove-destination /etc/docker/numapin-runtime.next /etc/docker/numapin-runtime 2>/dev/null || :
fi
# By now the daemon has stopped. Workloads go on running, on the whole machine.
if [ $1 -eq 0 ] && [ -d /run/numapin/claims ]; then
    numapin release --all || :
fi
if [ $1 -eq 0 ] && [ -e /var/lib/numapin/prepared.json ]; then
    numapin prepare --undo || :
fi

%postun
%systemd_postun_with_restart numapin.service

%files -f %{pyproject_files}
%license LICENSE
%doc README.md docs
%dir %{_sysconfdir}/numapin
%dir %{_sysconfdir}/numapin/workloads.d
%config(noreplace) %{_sysconfdir}/numapin/config.toml
%{_bindir}/numapin
%{_libexecdir}/numapin/
%{_unitdir}/numapin.service
%{_systemdgeneratordir}/numapin-generator
%{_datadir}/numapin/
%{bash_completions_dir}/numapin
%{zsh_completions_dir}/_numapin
%{_mandir}/man1/numapin*.1*
%{_mandir}/man5/numapin.toml.5*

%changelog
* Tue Dec 29 2026 Numapin maintainers <maintainers@users.noreply.numapin.example> - 0.2.0-1
- Package numapin 0.2.0
