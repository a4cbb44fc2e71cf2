/* What a client sends to a supervisor, and the entries of a copy that comes from the sandbox. */
#include "wire/control.h"
#include "base/path.h"
#include "targets.h"
#include "wire/bundle.h"

static void check_order(struct slice input)
{
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf once = { 0 };
	auto_buf struct buf twice = { 0 };
	struct order order;
	struct error err;
	if (!input.len || order_decode(&arena, input, &order, &err) < 0)
		return;
	require(order.steps.len >= 1 && order.steps.len <= REQUEST_MAX_STEPS);
	require(order.kind != OPERATION_COMMAND || order.steps.at[0].len);
	order_encode(&order, &once);
	require(once.len == input.len);
	require(order_decode(&arena, slice_of(&once), &order, &err) == 0);
	order_encode(&order, &twice);
	require(same_bytes(slice_of(&once), slice_of(&twice)));
}

#define ORDER_START "\0\0\0\3\0\0\0\0\0\0\1\0\0\0\0\0\0\0\3\xe8\0\0\0\1"
_Static_assert(CONTROL_VERSION == 3, "the seed starts with the version");
const struct target order_target = {
	"order",
	check_order,
	{ BYTES(ORDER_START "\0\0\0\2src\0\0\0\0\1A=b\0\0\0\0\1make\0\0\0\0\2ls\0-l\0") },
};

static void check_bundle(struct slice input)
{
	auto_arena struct arena arena = { 0 };
	struct bundle_header header;
	const char *path, *target;
	if (!bundle_header_decode(input, &header))
		return;
	require(!(header.mode & ~0777U) && (header.kind != BUNDLE_FOLDER || !header.size));
	slice_skip(&input, BUNDLE_HEADER_LEN);
	if (!slice_take_string(&input, &path) || !bundle_path_is_plain(path))
		return;
	const char *whole = path_clean(&arena, "/above/top", path);
	require(text_equal(path_within("/above/top", whole), path));
	if (slice_take_string(&input, &target) && bundle_link_stays_within(path, target))
		require(path_within("/above/top",
				    path_clean(&arena, path_parent(&arena, whole), target)));
}

#define LINK_HEADER "\0\0\0\3\0\0\1\xff\0\0\0\5\0\0\0\0\0\0\0\7"
const struct target bundle_target = {
	"bundle",
	check_bundle,
	{ BYTES(LINK_HEADER "a/b/c\0../../d\0"), BYTES(LINK_HEADER "a/../c\0d/../..\0") },
};
