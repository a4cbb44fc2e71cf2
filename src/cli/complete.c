/*
 * `cordon help --complete WORD...`, which the scripts in packaging/completions ask. The first line
 * is `words`, `files`, `folders`, or `command N` where another program's command line starts at
 * word N. After `words`, each line has a candidate, a tab and its meaning. The shell filters them.
 * For `--name=VALUE`, the answer is about VALUE.
 */
#include <fcntl.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "cli/cli.h"
#include "cli/templates.h"
#include "policy/keys.h"
#include "record/batches.h"
#include "rootfs/catalog.h"
#include "runtime/runtime.h"

struct completion {
	struct arena *arena;
	const char *typed; /* of the last word */
	const char *kind;
	struct buf lines;
};

/* The words before the last, as the parser would take them. */
struct line {
	string_list words;
	VEC(size_t) places;           /* of each, and of the last word, with `cordon` at 0 */
	const struct option *waiting; /* for its value */
	bool options_ended;
};

static string_list split(struct arena *arena, const char *text, const char *separator)
{
	string_list parts = { 0 };
	for (const char *end; (end = strstr(text, separator)); text = end + strlen(separator))
		vec_push(arena, &parts, arena_strndup(arena, text, (size_t)(end - text)));
	vec_push(arena, &parts, text);
	return parts;
}

static void offer(struct completion *out, const char *start, const char *rest, const char *meaning)
{
	/* Some come from the state folder, and not every shell quotes what it inserts. */
	if (text_only(rest, ALPHANUMERIC "._-:="))
		buf_printf(&out->lines, "%s%s\t%s\n", start, rest, meaning);
}

/* It only reads, since a key press should not make the state folder or clean up in it. */
static void offer_stored(struct completion *out, const char *folder, const char *start)
{
	struct error ignored;
	string_list names = { 0 };
	const char *state = store_path(out->arena, &ignored);
	if (state)
		list_folder(out->arena, AT_FDCWD, path_join(out->arena, state, folder), &names);
	vec_each(name, &names)
		if (!*start || is_digest(arena_printf(out->arena, "%s%s", start, *name)))
			offer(out, start, *name, "");
}

static void offer_runtimes(struct completion *out, const char *start)
{
	for (runtime_table row = all_runtimes; *row; row++)
		offer(out, start,
		      arena_printf(out->arena, "%s%s", (*row)->name,
				   (*row)->has_variants ? ":" : ""),
		      "");
}

static void offer_values_of_key(struct completion *out, const char *name, const char *start)
{
	if (text_equal(name, "runtime"))
		offer_runtimes(out, start);
	for (const struct key *key = policy_keys; key < policy_keys + policy_key_count; key++)
		for (size_t i = 0; text_equal(key->name, name) && key->choices && key->choices[i];
		     i++)
			offer(out, start, key->choices[i], "");
}

static void offer_settings(struct completion *out)
{
	string_list parts = split(out->arena, out->typed, "=");
	if (parts.len > 1)
		offer_values_of_key(out, parts.at[0], arena_printf(out->arena, "%s=", parts.at[0]));
	for (size_t i = 0; parts.len == 1 && i < policy_key_count; i++)
		offer(out, policy_keys[i].name, "=", policy_keys[i].help);
}

/* what is a name from the help, such as FILE or RUN|BATCH. */
static void offer_named(struct completion *out, const char *what)
{
	static const char *const files[] = { "FILE", "PATH", "SOURCE", "TARGET", "TASKS" };
	array_each(name, files)
		if (strstr(what, *name))
			out->kind = "files";
	if (strstr(what, "DIR"))
		out->kind = "folders";
	if (strstr(what, "RUN")) {
		offer_stored(out, "names", "");
		offer_stored(out, *out->typed ? "runs" : "live", "");
	}
	if (strstr(what, "BATCH"))
		offer_stored(out, BATCHES_FOLDER, "");
	if (strstr(what, "DIGEST"))
		offer_stored(out, IMAGES_FOLDER, DIGEST_PREFIX);
	for (size_t i = 0; strstr(what, "TEMPLATE") && templates[i].name; i++)
		offer(out, "", templates[i].name, "");
}

static void offer_values(struct completion *out, const struct option *option)
{
	offer_named(out, option->value);
	if (option == &options[OPTION_SET]) {
		offer_settings(out);
	} else if (option->choices) {
		string_list choices = split(out->arena, option->choices, " ");
		vec_each(choice, &choices)
			offer(out, "", *choice, "");
	} else {
		offer_values_of_key(out, option->key ? option->key : option->name, "");
	}
}

static void offer_options(struct completion *out, const struct command *command)
{
	for (size_t id = 0; id < OPTION_COUNT; id++)
		if (command->options >> id & 1 && options[id].help)
			offer(out, "--", options[id].name, options[id].help);
	offer(out, "--", "help", "Show the help.");
}

/* form is one way to write a command's words, such as "exec -- COMMAND...". */
static void offer_word(struct completion *out, const char *form, const struct line *line)
{
	string_list parts = split(out->arena, form, " ");
	size_t at = 0;
	vec_each(part, &parts) {
		bool is_literal = text_only(*part, LOWER_CASE), is_next = at == line->words.len;
		if (strstr(*part, "--"))
			continue;
		if (text_starts(*part, "COMMAND"))
			out->kind = arena_printf(out->arena, "command %zu", line->places.at[at]);
		else if (is_literal && is_next)
			offer(out, "", *part, "");
		else if (is_next || strstr(*part, "..."))
			offer_named(out, *part);
		if (is_next || (is_literal && !text_equal(*part, line->words.at[at])))
			return;
		at++;
	}
}

/* NULL unless the word starts with one of the command's options, and that takes a value. */
static const struct option *option_with_value(const struct command *command, const char *word)
{
	struct error ignored;
	const struct option *option = option_in(command, word, &ignored);
	return option && option->value ? option : NULL;
}

static struct line read_line(struct arena *arena, const struct command *command, char **words,
			     size_t first)
{
	struct line line = { 0 };
	size_t i = first;
	for (; words[i + 1]; i++) {
		const char *word = words[i];
		if (line.waiting) {
			line.waiting = NULL;
		} else if (line.options_ended || word[0] != '-' || !word[1]) {
			vec_push(arena, &line.words, word);
			vec_push(arena, &line.places, i + 1);
			line.options_ended |= line.words.len == command->options_end_at;
		} else if (text_equal(word, "--")) {
			line.options_ended = true;
		} else if (word[1] == '-' ? !strchr(word, '=') : !word[2]) {
			line.waiting = option_with_value(command, word);
		}
	}
	vec_push(arena, &line.places, i + 1);
	return line;
}

static void complete_arguments(struct completion *out, const struct command *command, char **words,
			       size_t first)
{
	struct line line = read_line(out->arena, command, words, first);
	bool is_option = !line.waiting && !line.options_ended && out->typed[0] == '-';
	if (is_option && strchr(out->typed, '=')) {
		line.waiting = option_with_value(command, out->typed);
		out->typed = strchr(out->typed, '=') + 1;
	}
	if (line.waiting) {
		offer_values(out, line.waiting);
	} else if (is_option) {
		offer_options(out, command);
	} else {
		string_list forms = split(out->arena, command->words, " | ");
		vec_each(form, &forms)
			offer_word(out, *form, &line);
	}
}

static void complete(struct completion *out, char **words, size_t count)
{
	bool is_help = count > 1 && text_equal(words[0], "help");
	string_list offered = { 0 };
	words += is_help;
	count -= is_help;
	each_command(command) {
		string_list name = split(out->arena, command->name, " ");
		size_t same = 0;
		while (same < name.len && same + 1 < count &&
		       text_equal(name.at[same], words[same]))
			same++;
		if (same == name.len && !is_help) {
			complete_arguments(out, command, words, same);
		} else if (same < name.len && same + 1 == count &&
			   !list_has(&offered, name.at[same])) {
			vec_push(out->arena, &offered, name.at[same]);
			offer(out, "", name.at[same], same + 1 == name.len ? command->help : "");
		}
	}
	if (count == 1 && !is_help)
		offer(out, "", "help", "Show the help for a command.");
	if (count == 1 && !is_help && out->typed[0] == '-') {
		offer(out, "--", "help", "Show the help.");
		offer(out, "--", "version", "Print the version.");
	}
}

void print_completions(char **words)
{
	auto_arena struct arena arena = { 0 };
	struct completion out = { &arena, .kind = "words" };
	size_t count = 0;
	while (words[count])
		out.typed = words[count++];
	if (count)
		complete(&out, words, count);
	printf("%s\n%s", out.kind, buf_text(&out.lines));
	buf_free(&out.lines);
}
