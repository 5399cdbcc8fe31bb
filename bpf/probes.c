/*
 * Every probe, as one program for two loaders. clang builds it ahead of time for libbpf, and
 * probe/with_bcc.py rewrites the words of with_clang.h into bcc's own and compiles it on the host.
 */
#include "with_clang.h"

#include "common.h"

#include "owners.c"

#include "pages.c"

#include "access.c"

#include "noise.c"

#include "intruders.c"

#include "packets.c"
