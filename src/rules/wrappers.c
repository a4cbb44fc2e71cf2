/* Programs that start the command in their arguments. */
#include "base/text.h"
#include "rules/evaluation.h"
#include "rules/options.h"

enum {
	PURE = 1,        /* it does nothing else, so it needs no rule of its own */
	ASSIGNS = 2,     /* NAME=VALUE may come before the command */
	REPEATS = 4,     /* it runs the command any number of times */
	SUPPLIES = 8,    /* it adds arguments from its input */
	JOINS = 16,      /* it hands its words to a shell */
	OWN_SEARCH = 32, /* it finds the program in its own way */
	HIDES = 64,      /* it can run more than the command */
};

/*
 * Labels in the specs: @cwd is the folder, @line a line of shell, @split the command's first words,
 * @mark what input replaces, @clear and @unset drop variables, @none starts nothing, @acts has an
 * effect of its own, and @hides cannot be followed. An option that a spec lacks is like @hides.
 */
static const struct wrapper {
	const char *names, *spec;
	unsigned traits;
	size_t own_operands;
	const char *verbs; /* it is a wrapper only with one of these first */
} wrappers[] = {
	{ "env",
	  "@clear|i|ignore-environment @unset|u|unset= @cwd|C|chdir= @split|S|split-string= "
	  "@hides|a|argv0= 0|null v|debug "
	  "block-signal? default-signal? ignore-signal? @none|help|version",
	  PURE | ASSIGNS },
	{ "timeout",
	  "s|signal= k|kill-after= v|verbose f|foreground p|preserve-status @none|help|version",
	  PURE, 1 },
	{ "nice", "n|adjustment= 0|1|2|3|4|5|6|7|8|9 @none|help|version", PURE },
	{ "nohup", "@none|help|version", PURE },
	{ "stdbuf", "i|input= o|output= e|error= @none|help|version", PURE },
	{ "setsid", "c|ctty f|fork w|wait @none|h|V|help|version", PURE },
	{ "time",
	  "f|format= @acts|o|output= a|append p|portability q|quiet v|verbose @none|V|help|version",
	  PURE | ASSIGNS },
	{ "ionice", "c|class= n|classdata= t|ignore @none|p|P|u|pid|pgid|uid", PURE },
	{ "taskset", "a|all-tasks c|cpu-list @none|p|pid", PURE, 1 },
	{ "chrt", "b|batch f|fifo i|idle o|other r|rr R|reset-on-fork @none|p|pid|m|max", PURE, 1 },
	{ "command", "@clear|p @none|v|V", PURE },
	{ "exec", "@clear|c l @hides|a=", PURE },
	{ "xargs",
	  "@mark|I= @mark|i|replace? 0|null a|arg-file= d|delimiter= E= e|eof? L= l|max-lines? "
	  "n|max-args= P|max-procs= s|max-chars= r|no-run-if-empty t|verbose x|exit o|open-tty "
	  "p|interactive @hides|process-slot-var= @none|help|version",
	  PURE | REPEATS | SUPPLIES },
	{ "sudo doas",
	  "u|user= g|group= h|host= p|prompt= C|close-from= T|command-timeout= r|role= t|type= "
	  "U|other-user= @cwd|D|chdir= @hides|R|chroot= @hides|s|shell|i|login|e|edit "
	  "E|preserve-env? H|set-home n|non-interactive b|background k|reset-timestamp S|stdin "
	  "A|askpass P|preserve-groups @none|l|list|V|version|v|validate",
	  ASSIGNS },
	{ "flock",
	  "w|wait|timeout= E|conflict-exit-code= s|shared x|e|exclusive n|nb|nonblock o|close "
	  "u|unlock F|no-fork",
	  0, 1 },
	{ "watch",
	  "n|interval= d|differences? t|no-title e|errexit g|chgexit c|color b|beep p|precise "
	  "x|exec",
	  REPEATS | JOINS },
	{ "parallel", "j|jobs= n|max-args= @mark|I=", REPEATS | SUPPLIES | HIDES },
	{ "su runuser script sg", "@line|c|command= s|shell= u|user= g|group=", HIDES, 1 },
	{ "chroot", "userspec= groups=", HIDES, 1 },
	{ "strace ltrace", "o|output= e= p|attach= s= u= E= P= a=", HIDES },
	{ "unshare nsenter setpriv prlimit setarch fakeroot valgrind gdb xvfb-run bwrap proot "
	  "run-parts",
	  "", HIDES },
	{ "ld.so ld-linux* ld-musl* ld64.so*",
	  "@hides|library-path|preload|audit|argv0= @none|list|verify|version" },
	{ "ccache sccache", "@none|s|show-stats|z|zero-stats|V|version" },
	{ "npx bunx pnpx uvx",
	  "y|yes no|no-install q|quiet p|package|from|with= @line|c|call=", OWN_SEARCH },
	{ "npm pnpm yarn", "y|yes no p|package= w|workspace= @line|c|call=", OWN_SEARCH, 0,
	  "exec x dlx" },
	{ "uv poetry pipenv pipx pdm hatch conda",
	  "with|extra|group|package= p|python= n|name= frozen locked no-sync q|quiet", OWN_SEARCH,
	  0, "run" },
	{ "bundle", "", OWN_SEARCH, 0, "exec" },
};

static word_list with_input(struct arena *arena, const word_list *words, const struct flag *mark)
{
	const char *replaced = !mark ? NULL : mark->value.text ? mark->value.text : "{}";
	word_list all = { 0 };
	vec_each(word, words)
		vec_push(arena, &all,
			 (struct word){ word->text,
					word->unknown ||
						(replaced && strstr(word->text, replaced)) });
	/* A later -n or -L cancels the mark, and the input is then appended after all. */
	if (!mark || mark[1].name)
		vec_push(arena, &all, (struct word){ "(input)", true });
	return all;
}

/* Returns whether there is a command in the operands. */
static bool apply_flags(struct evaluation *evaluation, const struct call *call,
			const struct arguments *arguments, struct setting *setting)
{
	vec_each(flag, &arguments->flags) {
		if (text_equal(flag->name, "@cwd")) {
			setting->cwd = call->setting.cwd;
			change_folder(evaluation, setting, flag->value);
		}
		if (text_equal(flag->name, "@clear") ||
		    (text_equal(flag->name, "@unset") && text_equal(flag->value.text, "PATH")))
			setting->search_path = DEFAULT_SEARCH_PATH;
		if (is_among(flag->name, "? @hides @split"))
			add_opaque_call(evaluation, call,
					"it has an option that cordon cannot follow");
	}
	const struct flag *line = flag_among(arguments, "@line @split");
	if (!line)
		return true;
	auto_buf struct buf text = { 0 };
	buf_printf(&text, "%s%s", text_equal(line->name, "@split") ? "env " : "", line->value.text);
	vec_each(word, &arguments->operands)
		buf_printf(&text, " %s", text_shell_word(evaluation->arena, word->text));
	check_line(evaluation, call, text.data, *setting);
	return false;
}

static void start_inner(struct evaluation *evaluation, const struct call *call, unsigned traits,
			word_list inner, struct setting setting)
{
	/* As in `flock FILE -c LINE` and `su USER -c LINE`. */
	bool is_line = inner.len > 1 && is_among(inner.at[0].text, "-c --command");
	if (is_line)
		inner = words_from(&inner, 1);
	if (is_line || traits & JOINS) {
		if (words_have_unknown(&inner))
			add_opaque_call(evaluation, call, "its line is known only when it runs");
		check_line(evaluation, call, words_joined(evaluation->arena, &inner), setting);
	} else if (traits & OWN_SEARCH) {
		check_module(evaluation, inner, setting);
	} else {
		check_command(evaluation, inner, setting);
	}
}

static enum sight unwrap(struct evaluation *evaluation, const struct call *call,
			 const struct wrapper *wrapper)
{
	word_list words = words_from(&call->words, wrapper->verbs != NULL);
	struct arguments arguments =
		read_options(evaluation->arena, &words, wrapper->spec, OPTIONS_FIRST);
	struct setting setting = call->setting;
	setting.repeats |= (wrapper->traits & REPEATS) != 0;
	setting.is_supplied |= (wrapper->traits & SUPPLIES) != 0;
	if (flag_among(&arguments, "@none") && !flag_among(&arguments, "?"))
		return SIGHT_PART;
	if (wrapper->traits & HIDES)
		add_unseen(evaluation, call, "it can run more than its arguments show");
	if (!apply_flags(evaluation, call, &arguments, &setting))
		return SIGHT_PART;
	word_list inner = words_from(&arguments.operands, wrapper->own_operands);
	for (; wrapper->traits & ASSIGNS && inner.len; inner = words_from(&inner, 1)) {
		if (text_equal(inner.at[0].text, "-"))
			setting.search_path = DEFAULT_SEARCH_PATH;
		else if (strchr(inner.at[0].text, '='))
			check_variable(evaluation, &setting, inner.at[0]);
		else
			break;
	}
	words.len -= inner.len;
	if (words_have_unknown(&words))
		add_opaque_call(evaluation, call, "its own arguments are known only when it runs");
	if (!inner.len)
		return SIGHT_PART;
	if (wrapper->traits & SUPPLIES)
		inner = with_input(evaluation->arena, &inner, flag_among(&arguments, "@mark"));
	start_inner(evaluation, call, wrapper->traits, inner, setting);
	return wrapper->traits & PURE && !flag_among(&arguments, "@acts") ? SIGHT_WHOLE
									  : SIGHT_PART;
}

static void see_through_find(struct evaluation *evaluation, const struct call *call)
{
	const word_list *words = &call->words;
	for (size_t i = 1; i < words->len; i++) {
		if (!is_among(words->at[i].text, "-exec -execdir -ok -okdir"))
			continue;
		struct setting setting = call->setting;
		setting.repeats = setting.is_supplied = true;
		setting.cwd_is_guess |= text_ends(words->at[i].text, "dir");
		word_list inner = { 0 };
		for (i++; i < words->len; i++) {
			struct word word = words->at[i];
			if (text_equal(word.text, ";") ||
			    (text_equal(word.text, "+") && text_equal(words->at[i - 1].text, "{}")))
				break;
			word.unknown |= strstr(word.text, "{}") != NULL;
			vec_push(evaluation->arena, &inner, word);
		}
		check_command(evaluation, inner, setting);
	}
	if (words_have_unknown(words))
		add_opaque(evaluation, words->at[0].text,
			   "its arguments are known only when it runs");
}

enum sight see_through_wrapper(struct evaluation *evaluation, const struct call *call)
{
	/* Through a link, such a program is what the link is called. */
	if (is_among(call->program.names.at[0], "busybox* toybox*")) {
		check_command(evaluation, words_from(&call->words, 1), call->setting);
		return SIGHT_PART;
	}
	if (called(call, "find")) {
		see_through_find(evaluation, call);
		return SIGHT_PART;
	}
	for (size_t i = call->program.names.len; i-- > 0;) {
		const char *name = call->program.names.at[i];
		array_each(wrapper, wrappers)
			if (is_among(name, wrapper->names) && !(i && text_ends(name, "ccache")) &&
			    (!wrapper->verbs || (call->words.len > 1 &&
						 is_among(call->words.at[1].text, wrapper->verbs))))
				return unwrap(evaluation, call, wrapper);
	}
	return SIGHT_NONE;
}
