"""Describes what we call of libbpf 1.x to cffi. Nothing is compiled, and no header is needed."""

from cffi import FFI

ffi = FFI()
ffi.set_source("numapin.probe._libbpf", None)
ffi.cdef("""
    void *bpf_object__open_file(const char *path, void *options);
    int bpf_object__load(void *object);
    void bpf_object__close(void *object);
    void *bpf_object__next_program(void *object, void *program);
    int bpf_object__find_map_fd_by_name(void *object, const char *name);

    const char *bpf_program__name(void *program);
    const char *bpf_program__section_name(void *program);
    int bpf_program__set_autoload(void *program, bool load);
    int bpf_program__fd(void *program);
    void *bpf_program__attach(void *program);
    void *bpf_program__attach_raw_tracepoint(void *program, const char *name);
    int bpf_link__destroy(void *link);

    int bpf_map_lookup_elem(int map, const void *key, void *value);
    int bpf_map_update_elem(int map, const void *key, const void *value, uint64_t flags);
    int bpf_map_delete_elem(int map, const void *key);
    int bpf_map_get_next_key(int map, const void *key, void *next);
    int bpf_obj_get_info_by_fd(int program, void *info, uint32_t *size);
""")
