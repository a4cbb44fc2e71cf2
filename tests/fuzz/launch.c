/* The small texts that are read before something starts: references, steps, ranges of ids,
 * QEMU's replies, and the headers of gVisor's programs. */
#include <sys/mman.h>
#include <sys/socket.h>

#include "client/call.h"
#include "confine/identity.h"
#include "programs/image/reference.h"
#include "runtime/vm/snapshots.h"
#include "scratch.h"

/* Nothing in it can be an option of skopeo, or another transport. */
static void check_reference(struct arena *arena, struct slice input)
{
	struct reference reference = { 0 };
	struct error err = { 0 };
	if (reference_parse(arena, next_text(arena, &input), &reference, &err) < 0) {
		require_reason(&err);
		return;
	}
	require(*reference.repository && strchr(ALPHANUMERIC, *reference.repository));
	require(text_only(reference.repository, ALPHANUMERIC "._-/:") &&
		!strstr(reference.repository, ":/"));
	require(*reference.tag && text_only(reference.tag, ALPHANUMERIC "._-"));
	require(!*reference.pinned.text || is_digest(reference.pinned.text));
}

/* What runs is exactly what was written. */
static void check_steps(struct arena *arena, struct slice input)
{
	json_auto_t *steps = json_parse(input);
	json_auto_t *taken = json_array();
	struct order order = { 0 };
	struct error err = { 0 };
	if (order_take_steps(arena, steps, &order, &err) < 0) {
		require_reason(&err);
		return;
	}
	vec_each(step, &order.steps)
		json_push(taken, json_texts(step->at, step->len));
	require(json_equal(steps, taken));
}

/* The range is one that the file has, and it ends below the last id. */
static void check_ranges(struct arena *arena, struct slice input)
{
	const char *text = next_text(arena, &input);
	unsigned first = identity_range_in(arena_strdup(arena, text), "me", "1000");
	require(first <= UINT32_MAX - SUBORDINATE_COUNT);
	require(!first || strstr(text, arena_printf(arena, "%u", first)));
}

/* A restore counts only once QEMU has said that it is complete. */
static void check_replies(struct arena *arena, struct slice input)
{
	struct vm vm = { arena, .vmm = NOT_JAILED, .ends.output.fd = -1 };
	struct error err = { 0 };
	int ends[2];
	require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
	auto_close int control = ends[0], qemu = ends[1];
	require(write(qemu, input.ptr, input.len) == (ssize_t)input.len &&
		shutdown(qemu, SHUT_WR) == 0);
	if (snapshot_restore(&vm, control, -1, &err) < 0)
		require_reason(&err);
	else
		require(memmem(input.ptr, input.len, "completed", 9) ||
			memchr(input.ptr, '\\', input.len));
}

static void check_program(struct arena *arena, struct slice input)
{
	auto_close int file = memfd_create("program", MFD_CLOEXEC);
	require(write_all(file, input.ptr, input.len) == 0);
	require(!program_loader(arena, file) || memcmp(input.ptr, "\177ELF", 4) == 0);
}

static void check_launch(struct slice input)
{
	check_one_of((struct parser[]){ { 'r', check_reference },
					{ 's', check_steps },
					{ 'u', check_ranges },
					{ 'q', check_replies },
					{ 'e', check_program },
					{ 0 } },
		     input);
}

#define NULS "\0\0\0\0\0\0\0\0\0\0"
#define DONE "{\"return\":{}}\r\n"

const struct target launch_target = {
	"launch",
	check_launch,
	{ BYTES("rdocker://a.example:5000/b/c:1.0@sha256:" ZEROS_64), BYTES("ra.example/b:"),
	  BYTES("s[[\"make\",\"a b\"],[\"\\u00e9\"]]"),
	  BYTES("uother:100000:65536\nme:165536:9\n1000:231072:65536\r\n"),
	  BYTES("ume:4294968298:65536"),
	  BYTES("q{\"QMP\":{}}\r\n" DONE DONE DONE DONE DONE
		"{\"event\":\"MIGRATION\",\"data\":{\"status\":\"completed\"}}\r\n" DONE),
	  BYTES("e\177ELF" NULS NULS NULS NULS NULS "8\0\1\0" NULS),
	  BYTES("q" DONE "{\"error\":{\"desc\":\"no\"}}\n") },
	.weight = 2,
};
