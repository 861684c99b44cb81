#include "tests/support/fixture.h"
#include "tests/support/testing.h"

/* The files of the two trees arrive in turn, and half of them are packed. */
static struct fixture with_two_trees(unsigned files)
{
    struct fixture fixture = fixture_create();

    fixture_mkdir(&fixture, "old");
    fixture_mkdir(&fixture, "new");
    for (unsigned i = 0; i < files; i++) {
        fixture_put(&fixture, numbered("old/", i), 200);
        fixture_put(&fixture, numbered("new/", i), 200);
        if (i == files / 2)
            fixture_compact(&fixture, "");
    }
    return fixture;
}

static void an_archive_has_segments_of_its_own_and_keeps_them(void **state)
{
    struct fixture fixture = with_two_trees(100);
    struct pack_result result = fixture_archive(&fixture, "old");
    struct tree_usage archived = fixture_tree_usage(&fixture, "old");

    (void)state;
    assert_int_equal(result.files, 100);
    assert_int_equal(archived.segments, 1);
    assert_int_equal(fixture_archive(&fixture, "old").segments_written, 0);
    for (unsigned i = 0; i < 40; i++) {
        fixture_put(&fixture, numbered("new/late", i), 200);
        fixture_step(&fixture, 60 * SECOND);
    }
    fixture_compact_fully(&fixture, "");
    struct tree_usage later = fixture_tree_usage(&fixture, "old");
    struct path segment = path_join(fixture.directory.text, later.segment_paths[0]);

    assert_string_equal(later.segment_paths[0], archived.segment_paths[0]);
    assert_int_equal(later.stored_bytes, scratch_size(segment.text));
    scratch_remove(segment.text);
    fixture_reopen(&fixture);
    for (unsigned i = 0; i < 100; i++)
        assert_int_equal(fixture_read(&fixture, numbered("new/", i)), 0);
    fixture_free(&fixture);
}

static void a_link_from_outside_is_sealed_too_and_counted(void **state)
{
    struct fixture fixture = with_two_trees(3);

    (void)state;
    fixture_link(&fixture, "old/00000", "old/inside");
    fixture_link(&fixture, "old/00001", "new/shared");
    assert_int_equal(fixture_archive(&fixture, "old").linked_from_outside, 1);
    assert_int_equal(fixture_truncate(&fixture, "new/shared", 0), -EPERM);
    fixture_archive(&fixture, "new");
    fixture_unarchive(&fixture, "old");
    assert_int_equal(fixture_truncate(&fixture, "old/00001", 0), -EPERM);
    fixture_unarchive(&fixture, "new");
    assert_int_equal(fixture_truncate(&fixture, "old/00001", 0), 0);
    fixture_free(&fixture);
}

static int archive(struct fixture *fixture, const char *path, int level,
                   const struct progress *progress)
{
    return compactor_archive(fixture->compactor, fixture_inode(fixture, path), level, progress,
                             &(struct pack_result){0});
}

static void a_level_out_of_range_seals_nothing(void **state)
{
    struct fixture fixture = fixture_create();

    (void)state;
    assert_int_equal(archive(&fixture, "", -1, NULL), -EINVAL);
    assert_int_equal(archive(&fixture, "", LEVEL_MAX + 1, NULL), -EINVAL);
    fixture_step(&fixture, 0);
    assert_false(fixture_tree_usage(&fixture, "").sealed);
    fixture_free(&fixture);
}

static bool count_down(void *context, const char *stage, uint64_t files, uint64_t bytes)
{
    (void)stage, (void)files, (void)bytes;
    return --*(int *)context > 0;
}

static void an_archive_that_is_cancelled_anywhere_can_be_run_again(void **state)
{
    enum { FILES = 1500 };
    int err = -ECANCELED;
    int tries = 0;

    (void)state;
    for (int limit = 1; err; limit += 1 + limit / 2, tries++) {
        struct fixture fixture = with_two_trees(FILES);
        struct progress progress = {.update = count_down, .context = &(int){limit}};

        err = archive(&fixture, "old", 1, &progress);
        assert_true(!err || err == -ECANCELED);
        fixture_kill(&fixture);
        fixture_open(&fixture);
        fixture_step(&fixture, 0);
        struct tree_usage usage = fixture_tree_usage(&fixture, "old");

        assert_int_equal(usage.sealed_files, usage.sealed ? FILES : 0);
        fixture_archive(&fixture, "old");
        assert_int_equal(fixture_tree_usage(&fixture, "old").pending_bytes, 0);
        assert_int_equal(scratch_count(fixture.directory.text, "segments/*"),
                         fixture_usage(&fixture).segments);
        for (unsigned i = 0; i < FILES; i += 13)
            assert_int_equal(fixture_read(&fixture, numbered("old/", i)), 0);
        fixture_free(&fixture);
    }
    assert_true(tries > 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_archive_has_segments_of_its_own_and_keeps_them),
        cmocka_unit_test(a_link_from_outside_is_sealed_too_and_counted),
        cmocka_unit_test(a_level_out_of_range_seals_nothing),
        cmocka_unit_test(an_archive_that_is_cancelled_anywhere_can_be_run_again),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
