/* What is read from a workspace and from a staged copy, and the patch that is written of them. */
#include <limits.h>

#include "policy/path_names.h"
#include "policy/pattern_spelling.h"
#include "scratch.h"
#include "workspace/apply/clashes.h"
#include "workspace/apply/journal.h"
#include "workspace/apply/patch.h"
#include "workspace/git/config_edit.h"
#include "workspace/git/filters.h"
#include "workspace/git/index.h"
#include "workspace/git/refs.h"
#include "workspace/scan/held.h"
#include "workspace/scan/secret_content.h"

/* Whatever the real parsers answer must pass the readers' checks. */
static bool parse_config(struct arena *arena, struct slice text, git_settings *settings)
{
	int status = git_config_parse(arena, text, settings, &(struct error){ 0 });
	require(status >= 0);
	return status;
}

static bool parse_index(struct arena *arena, struct slice bytes, size_t hash_len,
			struct git_index *index)
{
	require(git_index_parse(arena, bytes, (struct slice){ 0 }, hash_len, index,
				&(struct error){ 0 }) == 0);
	return index->is_whole;
}

static bool digest_index(struct slice bytes, uint8_t digest[DIGEST_LEN])
{
	int status = git_index_digest(bytes, digest, &(struct error){ 0 });
	require(status >= 0);
	return status;
}

/* A file that is skipped for lack of a name has no setting with that name. */
static void check_skipping(struct arena *arena, struct slice input, const git_settings *all)
{
	git_settings some = { 0 };
	int folder = scratch_clear();
	scratch_put("config", input);
	git_config_read(arena, folder, "config", (const char *[]){ "fsmonitor", "filter", NULL },
			&some, &(struct error){ 0 });
	vec_each(setting, all)
		if (text_equal(setting->key, "core.fsmonitor") || git_setting_is_filter(setting) ||
		    git_setting_is_include(setting))
			require(some.len == all->len);
}

static void check_config(struct arena *arena, struct slice input)
{
	auto_buf struct buf longer = { 0 };
	git_settings settings = { 0 }, more = { 0 };
	bool is_whole = parse_config(arena, input, &settings);
	vec_each(setting, &settings) {
		require(setting->key && setting->value && !strpbrk(setting->key, UPPER_CASE "\n"));
		git_setting_is_inert(setting);
	}
	check_skipping(arena, input, &settings);
	/* No name or command of a filter can add another kind of setting. */
	auto_buf struct buf filters = { 0 };
	git_settings written = { 0 };
	git_filters_add(&filters, &settings, &(string_list){ 0 });
	require(parse_config(arena, slice_of_text(buf_text(&filters)), &written));
	vec_each(setting, &written)
		require(text_starts(setting->key, "filter.*."));
	/* Nothing that is accepted can hide a later setting. */
	buf_add(&longer, input.ptr, input.len);
	buf_add_text(&longer, "\n\n[core]\nfsmonitor = x\n");
	if (is_whole && parse_config(arena, slice_of(&longer), &more))
		require(more.len && text_equal(more.at[more.len - 1].key, "core.fsmonitor") &&
			!git_setting_is_inert(&more.at[more.len - 1]));
	if (starts_with(input, slice_of_text("gitdir"))) {
		scratch_clear();
		scratch_put(".git", input);
		git_pointer_read(arena, scratch_dir(), ".git");
	}
}

static bool has_setting(const git_settings *settings, const struct git_setting *setting)
{
	return vec_any(other, settings,
		       text_equal(other->key, setting->key) &&
			       text_equal(other->value, setting->value) &&
			       text_equal(other->subsection ? other->subsection : "",
					  setting->subsection ? setting->subsection : ""));
}

/* Whatever the sandbox writes, the host's config gains and loses only harmless settings. */
static void check_merge(struct arena *arena, struct slice input)
{
	struct config_merge merge = { .only_harmless = true };
	git_settings before = { 0 }, after = { 0 }, shown = { 0 };
	struct error err;
	merge.target = next_text(arena, &input);
	merge.changed = next_text(arena, &input);
	merge.base = merge.compared = git_config_without_credentials(arena, merge.target, &err);
	require(merge.base);
	int status = git_config_merge(arena, &merge, &err);
	require(status >= 0);
	if (!status)
		return;
	require(parse_config(arena, slice_of_text(merge.target), &before));
	require(parse_config(arena, slice_of_text(merge.merged), &after));
	require(parse_config(arena, slice_of_text(merge.base), &shown));
	vec_each(setting, &after)
		require(git_setting_is_inert(setting) || has_setting(&before, setting));
	vec_each(setting, &before)
		require(git_setting_is_inert(setting) || has_setting(&after, setting));
	vec_each(setting, &shown)
		require(!text_ends(setting->key, ".extraheader"));
	require(merge.carried || text_equal(merge.merged, merge.target));
}

/* Whatever sizes and times are written, the index says the same. */
static void check_new_stats(struct slice bytes, struct git_index index, const uint8_t *digest)
{
	auto_buf struct buf written = { 0 };
	uint8_t after[DIGEST_LEN];
	int folder = scratch_clear();
	scratch_put("index", bytes);
	index.hash_len = 20;
	index.entries.at[0].size = index.entries.at[0].modified = 1;
	require(git_index_set_stats(folder, &index, &(struct error){ 0 }) == 0);
	require(read_file(folder, "index", bytes.len, &written) == 0 &&
		faccessat(folder, "index.lock", F_OK, 0) < 0);
	require(digest_index(slice_of(&written), after) && memcmp(digest, after, DIGEST_LEN) == 0);
}

static void check_index(struct arena *arena, struct slice input)
{
	struct slice own = next_part(&input);
	struct git_index index;
	uint8_t digest[DIGEST_LEN];
	bool is_whole = parse_index(arena, own, 32, &index);
	require(is_whole || !index.entries.len);
	is_whole |= parse_index(arena, own, 20, &index);
	require(is_whole || !digest_index(own, digest));
	digest_index(own, digest);
	if (input.len) {
		scratch_clear();
		scratch_put("index", own);
		scratch_put("sharedindex.3031323334353637383930313233343536373839", input);
		require(git_index_read(arena, scratch_path(), &index, &(struct error){ 0 }) == 0);
	} else if (index.entries.len && digest_index(own, digest)) {
		check_new_stats(own, index, digest);
	}
	vec_each(entry, &index.entries) {
		const struct git_entry *found = git_index_find(&index, entry->path);
		require(S_ISREG(entry->mode) && *entry->path && strlen(entry->object) == 40);
		require(!found || text_equal(found->path, entry->path));
	}
}

static void check_stage(struct arena *arena, struct slice input)
{
	AUTO(stage_close) struct stage stage = NO_STAGE;
	struct run run = scratch_run();
	struct error err = { 0 };
	scratch_put("staged/stage.json", next_part(&input));
	scratch_put("staged/baseline", input);
	scratch_put("staged/tree/a", input);
	if (!scratch_enter())
		return;
	if (stage_take(arena, &run, STAGE_FOLDER, 0, &stage, &err) < 0) {
		require_reason(&err);
		return;
	}
	vec_each(file, &stage.baseline)
		require(stage_find(&stage, file->path) == file &&
			text_equal(path_clean(arena, "/", file->path) + 1, file->path));
}

/* No path in a journal leads out of its folder. */
static void check_journal(struct arena *arena, struct slice input)
{
	struct run run = scratch_run();
	history_list histories = { 0 };
	struct error err = { 0 };
	scratch_put(UNDO_FOLDER "/1.list", next_part(&input));
	scratch_put(UNDO_FOLDER "/2.list", input);
	if (journal_read_all(arena, &run, &histories, &err) < 0) {
		require_reason(&err);
		return;
	}
	vec_each(history, &histories)
		vec_each(record, &history->records) {
			const char *path = record->version.path;
			require(text_equal(path_clean(arena, "/", path) + 1, path));
			require(text_equal(journal_chain_start(history, record)->version.path,
					   path));
		}
}

static const char *read_ref(void *user, const char *path)
{
	const char *const *texts = user;
	return text_equal(path, "HEAD")          ? texts[0]
	       : text_equal(path, "packed-refs") ? texts[1]
						 : NULL;
}

static void check_head(struct arena *arena, struct slice input)
{
	const char *head = next_text(arena, &input), *texts[] = { head, next_text(arena, &input) };
	const char *commit = git_resolve(arena, "HEAD", read_ref, texts);
	require(!commit || (text_only(commit, DIGITS "abcdef") && strlen(commit) >= 40));
}

/* Neither a name nor a content can add a header of its own. */
static void check_patch(struct arena *arena, struct slice input)
{
	auto_buf struct buf patch = { 0 };
	const char *name = next_text(arena, &input);
	struct staged_change change = { name, .mode = S_IFREG | 0644,
					.held = input.len % 2 ? "it is held" : NULL };
	struct stage stage = { arena, .tree = scratch_clear(), .host = -1 };
	struct error err;
	size_t headers = 0;
	if (strchr(name, '/') || create_file(stage.tree, name, 0644, input.ptr, input.len) < 0)
		return;
	require(patch_add_change(&patch, &stage, &change, &(struct patch_size){ 0 }, &err) == 0);
	for (struct slice rest = slice_of(&patch), line; slice_take_until(&rest, '\n', &line);) {
		require(!change.held || starts_with(line, slice_of_text("# ")));
		if (line.len && strchr("+#\\", line.ptr[0]))
			continue;
		require_printable(line);
		require(++headers <= 4);
	}
	json_auto_t *listed = staged_change_to_json(&change);
	require(text_equal(json_get_path(arena, listed, "path"), name));
}

static void check_held(struct arena *arena, struct slice input)
{
	struct run run = scratch_run();
	held_list files = { 0 };
	struct error err;
	scratch_put("held.jsonl", input);
	scratch_put(HELD_FOLDER "/1", input);
	require(held_read(arena, &run, &files, &err) == 0);
	vec_each(file, &files)
		require(file->root && file->path && text_equal(file->slot, "1"));
}

/* Of what the workload wrote into a ref, the operator is shown only a commit's id. */
static void check_ref(struct arena *arena, struct slice input)
{
	struct staged_change changes[] = { { ".git/HEAD", .conflict = CONFLICT_IN_REPOSITORY,
					     .problem = "it conflicts" },
					   { 0 } };
	struct stage stage = { arena, .tree = scratch_clear(), .host = -1 };
	string_list lines = { 0 };
	scratch_put(changes[0].path, input);
	describe_kept_repositories(arena, &stage, &(struct comparison){ .changes.at = changes },
				   &lines);
	require(lines.len == 1);
	const char *named = strstr(lines.at[0], " is at ");
	if (!named)
		return;
	named += strlen(" is at ");
	size_t len = strspn(named, DIGITS "abcdef");
	require(len >= 40 && text_starts(named + len, ", and once"));
}

/* Nothing that comes before a credential can hide it. */
static void check_settings(struct arena *arena, struct slice input)
{
	const char *text = next_text(arena, &input);
	text_holds_credential(text);
	require(text_holds_credential(arena_printf(arena, "%s\nTOKEN=made-up\n", text)));
}

/* Any name can be spelt so that it is accepted, and then matches itself. */
static void check_name(struct arena *arena, struct slice input)
{
	const char *name = next_text(arena, &input), *escaped = pattern_escape(arena, name);
	pattern_list typed = { 0 }, exact = { 0 };
	struct error err = { 0 };
	if (pattern_check_spelling(arena, name, &err) < 0 ||
	    patterns_add(arena, &typed, name, &err) < 0)
		require_reason(&err);
	require(typed.len <= PATTERN_MAX_ALTERNATIVES);
	if (!*name || strchr(name, '/') || strlen(name) > NAME_MAX || text_only(name, "."))
		return;
	struct subject subject = subject_of(name, false);
	require(pattern_check_spelling(arena, escaped, &err) == 0);
	require(patterns_add(arena, &exact, escaped, &err) == 0 &&
		patterns_match(&exact, &subject));
	char *original = arena_strdup(arena, name);
	require(!name_strip_copy_mark(original) || (*original && strlen(original) < strlen(name)));
}

static void check_workspace(struct slice input)
{
	check_one_of((struct parser[]){ { 'c', check_config },
					{ 'i', check_index },
					{ 's', check_stage },
					{ 'm', check_merge },
					{ 'j', check_journal },
					{ 'f', check_head },
					{ 'p', check_patch },
					{ 'h', check_held },
					{ 'r', check_ref },
					{ 'e', check_settings },
					{ 'n', check_name },
					{ 0 } },
		     input);
}

#define HASH "01234567890123456789"
#define ENTRY "timestimestimestimesinod\0\0\x81\xa4ownerandsize" HASH
#define BITMAP "\0\0\0\1\0\0\0\2\0\0\0\2\0\0\0\0\0\0\0\0\0\0\0\1\0\0\0\0"

const struct target workspace_target = {
	"workspace",
	check_workspace,
	{ BYTES("c\xef\xbb\xbf[User]\r\n\tNAME = \"A \\\"B\" C ; n\n[remote \"o\"] "
		"url=a\\\nb\nbare"),
	  BYTES("h{\"root\":\"/w\",\"path\":\"a\",\"slot\":\"1\"}\n{\"root\":\"/w\","
		"\"path_base64\":\"YQ==\",\"slot\":\"1\"}\n"),
	  BYTES("eexport A_KEY=\"$(pass a)\"\n{\"token\": \"Bearer ${T:?}\"}"),
	  BYTES("n#.{a,b{c,\\d}} *.@(e|f)[g, h]{1..2} (1).swp~#"),
	  BYTES("c[filter \"a\\\"b\"]\nclean = \"c\\\"\" -- %f\n[filter.d]process=e f"),
	  BYTES("cgitdir: ../a\n"), BYTES("r" HASH HASH "\033[2J\n"),
	  BYTES("iDIRC\0\0\0\2\0\0\0\1" ENTRY "\0\1a\0TREE\0\0\0\1x" HASH),
	  BYTES("iDIRC\0\0\0\4\0\0\0\2" ENTRY "\0\2\0ab\0" ENTRY "\x40\2\0\0\1c\0" HASH),
	  BYTES("iDIRC\0\0\0\2\0\0\0\1" ENTRY "\0\0\0\0link\0\0\0\x4c" HASH BITMAP BITMAP HASH AND
		"DIRC\0\0\0\2\0\0\0\1" ENTRY "\0\1a\0" HASH),
	  BYTES("s" STAGE_HEADER AND "81a4 1 5 1 2 3 4 " ZEROS_64 " a\0"
		"41ed 0 0 1 2 3 4 " ZEROS_64 " b/c\0end"),
	  BYTES("m[core]\nbare=false ;c\npager=p\n[remote "
		"\"o\"]\nurl=https://u:p@h/r\n[http]\nextraheader=t\n" AND
		"[core]\neditor=e\n[remote \"o\"]\nurl=x\n[user]name=\"a\\n[b]\"\n[branch "
		"\"m\"]\nremote=o\n"),
	  BYTES("j{\"v\":1,\"root\":\"/w\"}\n81a4 1 5 1 2 3 4 5 81a4 " ZEROS_64 " a/b\0end" AND
		"{\"v\":1,\"root\":\"/w\"}\n0 0 0 0 0 0 0 0 81a4 " ZEROS_64 " a/b\0end"),
	  BYTES("fref: refs/heads/m\n" AND "# p\n" HASH HASH " refs/heads/m\n"),
	  BYTES("pa \"b\n" AND "diff --git a/x b/x\n--- a\nlast") },
	.weight = 5,
};
