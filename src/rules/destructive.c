/* The built-in rules for commands that destroy files or devices. */
#include "base/path.h"
#include "base/text.h"
#include "rules/builtin.h"

static void add_path(struct evaluation *evaluation, const struct call *call, struct word path,
		     const char *rule)
{
	add_builtin(evaluation, CAPABILITY_DESTRUCTIVE,
		    path_target(evaluation, &call->setting, path), rule);
}

/* rm removes a link, not what it leads to, unless a slash follows. */
static struct word removed_by_rm(struct evaluation *evaluation, const struct call *call,
				 struct word path)
{
	const char *name = path_name(path.text),
		   *parent = path_parent(evaluation->arena, path.text);
	if (path.unknown || !*name || is_among(name, ". .."))
		return path_target(evaluation, &call->setting, path);
	struct word folder = path_target(evaluation, &call->setting, (struct word){ parent });
	return (struct word){ path_join(evaluation->arena, folder.text, name), folder.unknown };
}

static void classify_rm(struct evaluation *evaluation, const struct call *call)
{
	struct arguments arguments =
		read_options(evaluation->arena, &call->words, "r|R|recursive", OPTIONS_ANYWHERE);
	bool is_recursive = flag_among(&arguments, "r");
	vec_each(path, &arguments.operands)
		if (is_recursive || (path->unknown && call->setting.is_supplied))
			add_builtin(evaluation, CAPABILITY_DESTRUCTIVE,
				    removed_by_rm(evaluation, call, *path),
				    is_recursive ? "a recursive rm"
						 : "an rm of what find or xargs supplies");
}

static void classify_find(struct evaluation *evaluation, const struct call *call)
{
	const word_list *words = &call->words;
	size_t at = 1, count = 0;
	if (!has_word(words, "-delete"))
		return;
	while (at < words->len && is_among(words->at[at].text, "-H -L -P -O* -D --"))
		at += 1 + text_equal(words->at[at].text, "-D");
	for (; at < words->len && !is_among(words->at[at].text, "-* ( !"); at++, count++)
		add_path(evaluation, call, words->at[at], "find -delete");
	if (has_word(words, "-L -follow -files0-from"))
		add_path(evaluation, call, (struct word){ "(what it finds)", true },
			 "find -delete");
	else if (!count)
		add_path(evaluation, call, (struct word){ "." }, "find -delete");
}

static void classify_dd(struct evaluation *evaluation, const struct call *call)
{
	vec_each(word, &call->words) {
		if (text_starts(word->text, "of=") &&
		    !is_among(word->text, "of=/dev/null of=/dev/stdout"))
			add_path(evaluation, call, (struct word){ word->text + 3, word->unknown },
				 "dd of=");
		if (text_starts(word->text, "if="))
			check_read(evaluation, &call->setting,
				   (struct word){ word->text + 3, word->unknown });
	}
}

bool classify_destructive(struct evaluation *evaluation, const struct call *call)
{
	static const struct {
		const char *names, *spec;
	} erasers[] = {
		{ "shred srm", "n|iterations= s|size= random-source=" },
		{ "truncate", "s|size= r|reference=" },
		{ "mkfs mkfs.* mke2fs mkswap wipefs blkdiscard fdisk sfdisk sgdisk parted",
		  "t|type= L|label= b= O= E=" },
	};
	if (called(call, "rm"))
		classify_rm(evaluation, call);
	if (called(call, "find"))
		classify_find(evaluation, call);
	if (called(call, "dd"))
		classify_dd(evaluation, call);
	array_each(eraser, erasers) {
		const char *name = called(call, eraser->names);
		if (!name)
			continue;
		struct arguments arguments = read_options(evaluation->arena, &call->words,
							  eraser->spec, OPTIONS_ANYWHERE);
		vec_each(path, &arguments.operands)
			add_path(evaluation, call, *path, name);
	}
	return called(call, "rm dd");
}
