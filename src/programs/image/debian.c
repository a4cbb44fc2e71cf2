/* A first image with no registry, by mmdebstrap. */
#include "base/text.h"
#include "base/tool.h"
#include "programs/image/setup.h"

/* mmdebstrap copies these two from the host. */
#define FORGET_HOST "--customize-hook=rm -f \"$1/etc/hostname\" \"$1/etc/resolv.conf\""

int debian_bootstrap(struct draft *draft, const char *suite, const char *mirror, struct error *err)
{
	struct arena *arena = draft->arena;
	struct identity identity = identity_choose(NULL);
	if (!is_plain_name(suite))
		return fail(err, "--debian: a suite is a name like bookworm");
	if (mirror && (!strstr(mirror, ":/") || mirror[0] == '-'))
		return fail(err, "--mirror takes a URL, or a whole line of sources.list");
	if (mirror && !text_equal(redact_text(arena, &(struct redactor){ 0 }, mirror), mirror))
		return fail(err,
			    "--mirror holds a password, which the image's sources.list would keep");
	if (identity_add_subordinates(&identity, err) < 0)
		return -1;
	auto_close int tar =
		openat(draft->scratch, "debian.tar", O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
	if (tar < 0)
		return fail_errno(err, "cannot write to the image store");
	struct tool tool = { .output = tar, .is_received = true };
	tool_add(arena, &tool, "mmdebstrap", "--variant=apt", "--include=ca-certificates",
		 "--format=tar", geteuid() ? "--mode=unshare" : "--mode=root", FORGET_HOST, suite,
		 "-", mirror);
	if (tool_run(&tool, err) < 0)
		return -1;
	if (!draft->name)
		draft->name = arena_printf(arena, "debian:%s", suite);
	return draft_finish_with_layer(draft, NULL, tar, true, err) < 0 ? -1
									: draft_commit(draft, err);
}
