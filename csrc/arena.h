/* Scratch memory, released in stack order. Small problems never reach malloc. */
#ifndef NP_ARENA_H
#define NP_ARENA_H

#include <setjmp.h>
#include <stdint.h>
#include <stdlib.h>

enum { ARENA_WORDS = 4096 };

struct arena_block {
    struct arena_block *older;
    int64_t word[];
};

struct arena_mark {
    size_t used;
    struct arena_block *newest;
};

struct arena {
    struct arena_mark at;
    jmp_buf out_of_memory;
    int64_t word[ARENA_WORDS];
};

static inline void arena_release(struct arena *arena, struct arena_mark mark)
{
    while (arena->at.newest != mark.newest) {
        struct arena_block *block = arena->at.newest;
        arena->at.newest = block->older;
        free(block);
    }
    arena->at.used = mark.used;
}

static inline void *arena_take(struct arena *arena, size_t bytes)
{
    size_t words = (bytes + 7) / 8;
#ifndef __SANITIZE_ADDRESS__ /* which sees an overrun only in a block of its own */
    if (words <= ARENA_WORDS - arena->at.used) {
        arena->at.used += words;
        return arena->word + arena->at.used - words;
    }
#endif
    struct arena_block *block = malloc(sizeof *block + words * 8);
    if (!block) {
        arena_release(arena, (struct arena_mark){0});
        longjmp(arena->out_of_memory, 1);
    }
    block->older = arena->at.newest;
    arena->at.newest = block;
    return block->word;
}

#define TAKE(arena, type, count) ((type *)arena_take(arena, sizeof(type) * (size_t)(count)))

#endif
