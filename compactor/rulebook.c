#include "compactor/rulebook.h"

#include <errno.h>

#include "meta/rules.h"

#define SCOPE_KEYS                                                                                 \
    (policy_key_bit(KEY_MODE) | policy_key_bit(KEY_WINDOW) | policy_key_bit(KEY_SEGMENT_SIZE) |    \
     policy_key_bit(KEY_SMALL_LIMIT) | policy_key_bit(KEY_DEAD_PERCENT) |                          \
     policy_key_bit(KEY_LEVEL) | policy_key_bit(KEY_BLOCK_SIZE) |                                  \
     policy_key_bit(KEY_OFFLOAD_AFTER))

static struct ruling *ruling_for(struct rulebook *book, uint64_t directory)
{
    uint64_t *position = id_map_insert(&book->positions, directory);

    if (position && !*position) {
        buffer_append(&book->rulings, &(struct ruling){.directory = directory},
                      sizeof(struct ruling));
        *position = rulebook_count(book);
    }
    if (!position || buffer_error(&book->rulings))
        return NULL;
    return &BUFFER_ITEMS(&book->rulings, struct ruling)[*position - 1];
}

static int read_rules(struct rulebook *book, struct meta *meta)
{
    struct rule rule = {.directory = VOLUME_ROOT};
    int err = ruling_for(book, VOLUME_ROOT) ? 0 : -ENOMEM;

    while (!err && !(err = rule_next(meta, &rule))) {
        struct ruling *ruling = ruling_for(book, rule.directory);
        struct problem unknown;
        enum policy_key key;

        if (!ruling)
            return -ENOMEM;
        /* What a later release wrote, and this one does not know, is passed over. */
        if (policy_find_key(rule.key, &key, &unknown) == 0)
            (void)policy_parse(&ruling->own, key, rule.value, &unknown);
    }
    return err == -ENOENT ? 0 : err;
}

const struct ruling *rulebook_own(const struct rulebook *book, uint64_t directory)
{
    const uint64_t *position = id_map_find(&book->positions, directory);

    return position ? rulebook_at(book, *position - 1) : NULL;
}

/* The nearest at or above a directory. One that is cut off from the tree gets the root's. */
static int nearest(const struct rulebook *book, struct meta *meta, uint64_t directory,
                   const struct ruling **found)
{
    int err = 0;

    for (uint64_t steps = 0; !err && !(*found = rulebook_own(book, directory)); steps++) {
        struct inode inode;

        err = steps > meta->totals.directories ? -ESTALE : inode_get(meta, directory, &inode);
        if (!err)
            directory = inode.parent;
    }
    if (err)
        *found = rulebook_at(book, 0);
    return err == -ESTALE ? 0 : err;
}

static void inherit(struct ruling *ruling, const struct ruling *from)
{
    for (enum policy_key key = 0; key < POLICY_KEY_COUNT; key++) {
        if (!ruling->in_force.set_by[key] && (from->own.given & policy_key_bit(key))) {
            policy_copy_key(&ruling->in_force.policy, &from->own, key);
            ruling->in_force.set_by[key] = from->directory;
        }
    }
    if (!ruling->scope && (from->own.given & SCOPE_KEYS) && from->directory != VOLUME_ROOT)
        ruling->scope = from->directory;
}

static int work_out(const struct rulebook *book, struct meta *meta, struct ruling *ruling)
{
    const struct ruling *from = ruling;
    int err = 0;

    for (size_t steps = 0; !err && from->directory != VOLUME_ROOT && steps < rulebook_count(book);
         steps++) {
        struct inode inode = {.parent = VOLUME_ROOT};

        inherit(ruling, from);
        err = inode_get(meta, from->directory, &inode);
        if (!err || err == -ESTALE)
            err = nearest(book, meta, inode.parent, &from);
    }
    inherit(ruling, rulebook_at(book, 0));
    return err;
}

int rulebook_load(struct rulebook *book, struct meta *meta, const struct policy *base)
{
    *book = (struct rulebook){.version = meta->rule_changes};
    int err = read_rules(book, meta);

    for (size_t i = 0; !err && i < rulebook_count(book); i++) {
        struct ruling *ruling = &BUFFER_ITEMS(&book->rulings, struct ruling)[i];

        ruling->in_force.policy = *base;
        err = work_out(book, meta, ruling);
    }
    return err;
}

void rulebook_free(struct rulebook *book)
{
    buffer_free(&book->rulings);
    id_map_free(&book->positions);
}

const struct ruling *rulebook_of_scope(const struct rulebook *book, uint64_t scope)
{
    const struct ruling *ruling = scope ? rulebook_own(book, scope) : NULL;

    return ruling && ruling->scope ? rulebook_own(book, ruling->scope) : rulebook_at(book, 0);
}

int rulebook_find(struct rulebook *book, struct meta *meta, const struct inode *inode,
                  const struct ruling **found)
{
    uint64_t directory = S_ISDIR(inode->mode) ? inode->number : inode->parent;
    int err = 0;

    if (rulebook_count(book) == 1)
        book->last_found = rulebook_at(book, 0);
    else if (!book->last_found || directory != book->last_directory)
        err = nearest(book, meta, directory, &book->last_found);
    book->last_directory = err ? 0 : directory;
    *found = book->last_found;
    return err;
}

uint64_t rulebook_shortest_quiet(const struct rulebook *book)
{
    uint64_t shortest = UINT64_MAX;

    for (size_t i = 0; i < rulebook_count(book); i++)
        shortest = min_u64(shortest, rulebook_at(book, i)->in_force.policy.pack_after);
    return shortest;
}

bool rulebook_counts_pending(const struct rulebook *book)
{
    bool counts = false;

    for (size_t i = 0; i < rulebook_count(book); i++) {
        const struct policy *policy = &rulebook_at(book, i)->in_force.policy;

        counts |= policy->pack_bytes || policy->pack_files;
    }
    return counts;
}
