/* The reader of Kata's configuration. */
#include "programs/doctor/toml.h"

#include "targets.h"

static void check_toml(struct slice input)
{
	struct error err = { 0 };
	json_auto_t *all = toml_parse(input, &err);
	if (!all) {
		require(text_starts(err.text, "line "));
		return;
	}
	require(json_is_object(all) && !(input.len && memchr(input.ptr, 0, input.len)));
	/* Nothing is left open at the end, so a further table is read as just that. */
	if (json_object_get(all, "last"))
		return;
	auto_buf struct buf longer = { 0 };
	buf_add(&longer, input.ptr, input.len);
	buf_add_text(&longer, "\n[last]\non = true");
	json_auto_t *more = toml_parse(slice_of(&longer), &err);
	json_put(all, "last", json_pack("{sb}", "on", true));
	require(json_equal(all, more));
}

const struct target toml_target = {
	"toml",
	check_toml,
	{ BYTES("# Kata\n[hypervisor.qemu]\npath = \"/a\\tb\" # c\r\nsize = -1_0\non = false\n"),
	  BYTES("a.'b'.\"c\" = [\n 'x', # y\n [1.5e3, true],\n]\nd = { e = {}, f.g = '' }\n"),
	  BYTES("[[a.b]]\npath = 'x'\n[[a.b]]\n[a.b.c]\nd = 1979-05-27T07:32:00Z\n"),
	  BYTES("a = \"\"\"\n[b]\n\"\"\"\n"), BYTES("a = [[[[[[[[[[]]]]]]]]]]") },
};
