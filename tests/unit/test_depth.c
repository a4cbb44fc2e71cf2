#include "unit.h"

#include "base/cursor.h"
#include "base/file.h"
#include "base/path.h"
#include "base/tree.h"

static int rank_in_path(char byte)
{
	return byte == '/' ? 1 : byte ? (uint8_t)byte + 1 : 0;
}

static void long_paths_compare_by_their_first_difference(void **state)
{
	static const char *const pieces[] = { "a", "/", "-", "\xff" };
	uint64_t seed = 8;
	for (int round = 0; round < 5000; round++) {
		auto_buf struct buf left = { 0 };
		auto_buf struct buf right = { 0 };
		add_random_pieces(&seed, &left, pieces, ARRAY_LEN(pieces), 1000);
		buf_add_text(&right, buf_text(&left));
		add_random_pieces(&seed, &left, pieces, ARRAY_LEN(pieces), round % 2 ? 2 : 1000);
		add_random_pieces(&seed, &right, pieces, ARRAY_LEN(pieces), round % 2 ? 2 : 1000);
		const char *ours = buf_text(&left), *theirs = buf_text(&right);
		int order = path_compare(ours, theirs);
		for (; *ours && *ours == *theirs; ours++)
			theirs++;
		assert_int_equal(order, rank_in_path(*ours) - rank_in_path(*theirs));
	}
}

/* Two deep chains of folders with a common start, and a link halfway along one. */
static void a_cursor_opens_what_open_beneath_does(void **state)
{
	auto_arena struct arena arena = { 0 };
	AUTO(cursor_close) struct cursor cursor = { 0 };
	char top[] = "/tmp/cordon-unit-XXXXXX";
	auto_close int root = open(mkdtemp(top), O_PATH | O_CLOEXEC);
	const char *chains[] = { "s", "s", "s" };
	string_list paths = { 0 };
	uint64_t seed = 9;
	for (int depth = 0; depth < 200; depth++)
		for (int i = 0; i < 3; i++) {
			chains[i] = arena_printf(&arena, "%s/%0*d", chains[i], 1 + depth % 60,
						 depth == 100 ? i : 0);
			vec_push(&arena, &paths, chains[i]);
			const char *name;
			auto_close int parent = open_parent_beneath(root, chains[i], &name);
			if (i < 2)
				close(make_dirs_beneath(root, chains[i], 0700));
			else if (depth == 100)
				assert_int_equal(symlinkat(path_name(chains[0]), parent, name), 0);
		}
	for (size_t round = 0, at = 0; round < 3000; round++) {
		at = (round < 1000 ? at + 3
		      : round % 20 ? at - 3
				   : seeded_random(&seed)) %
		     paths.len;
		auto_close int expected = open_beneath(root, paths.at[at], O_PATH);
		int cause = errno;
		auto_close int fd = cursor_open(&cursor, root, paths.at[at], O_PATH);
		assert_true(expected < 0 ? fd < 0 && errno == cause : same_open_file(fd, expected));
	}
	close(cursor_open(&cursor, root, chains[0], O_PATH));
	assert_true(cursor.count > 0);
	assert_int_equal(tree_remove(root, "s", &(struct error){ 0 }), 0);
	auto_close int made = make_dirs_beneath(root, chains[0], 0700);
	auto_close int again = cursor_open(&cursor, root, chains[0], O_PATH);
	assert_true(same_open_file(made, again));
	assert_int_equal(tree_remove(root, "s", &(struct error){ 0 }), 0);
	assert_int_equal(rmdir(top), 0);
}

UNIT_GROUP(depth)
{
	const struct CMUnitTest depth[] = {
		cmocka_unit_test(long_paths_compare_by_their_first_difference),
		cmocka_unit_test(a_cursor_opens_what_open_beneath_does),
	};
	return cmocka_run_group_tests(depth, NULL, NULL);
}
