/* Programs that run code which cordon cannot read, and the files that hold that code. */
#include "base/text.h"
#include "rules/evaluation.h"
#include "rules/options.h"

/* Each also stands for its name with a version, as in python3.12. */
#define INTERPRETERS \
	"python pypy ipython perl ruby irb node nodejs deno bun tsx ts-node php lua luajit " \
	"tclsh wish expect Rscript R julia guile racket groovy jshell pwsh fish csh tcsh"
#define AWKS "awk gawk mawk nawk"
/* `python -m` with one of these counts as the program of the same name. */
#define TOOL_MODULES \
	"pytest unittest pip venv build twine mypy ruff black flake8 pylint isort tox compileall " \
	"py_compile json.tool"

static const char *interpreter_name(struct arena *arena, const struct call *call)
{
	vec_each(name, &call->program.names) {
		const char *stem = arena_strndup(arena, *name, strcspn(*name, DIGITS));
		if (is_among(stem, INTERPRETERS))
			return stem;
	}
	return NULL;
}

static void check_python_module(struct evaluation *evaluation, const struct call *call,
				word_list words)
{
	struct arena *arena = evaluation->arena;
	const char *module = words.at[0].text;
	char *path = arena_strdup(arena, module);
	for (char *dot = path; (dot = strchr(dot, '.'));)
		*dot = '/';
	/* The working folder comes first in the search for a module. */
	bool is_local =
		add_script(evaluation, &call->setting, arena_printf(arena, "%s.py", path), false);
	is_local |= add_script(evaluation, &call->setting,
			       arena_printf(arena, "%s/__main__.py", path), false);
	if (is_local || !is_among(module, TOOL_MODULES))
		add_unseen(evaluation, call, "it runs a module that cordon cannot see into");
	if (text_ends(module, ".__main__"))
		words.at[0].text =
			arena_strndup(arena, module, strlen(module) - strlen(".__main__"));
	check_module(evaluation, words, call->setting);
}

/* Returns whether it runs a module. -m ends the options, and may close a bundle like -Bm. */
static bool see_python_module(struct evaluation *evaluation, const struct call *call)
{
	const word_list *words = &call->words;
	for (size_t i = 1; i < words->len && words->at[i].text[0] == '-' && !words->at[i].unknown;
	     i++) {
		const char *letter = words->at[i].text + 1;
		letter += strspn(letter, "bBdEIOPqsSuvx");
		if (*letter == 'W' || *letter == 'X') {
			i += !letter[1];
		} else if (*letter == 'm' && (letter[1] || i + 1 < words->len)) {
			word_list inner = { 0 };
			if (letter[1])
				vec_push(evaluation->arena, &inner, (struct word){ letter + 1 });
			while (++i < words->len)
				vec_push(evaluation->arena, &inner, words->at[i]);
			check_python_module(evaluation, call, inner);
			return true;
		} else if (*letter || letter == words->at[i].text + 1) {
			break;
		}
	}
	return false;
}

/* Options differ too much to tell which word is the script, so every file up to it counts. */
static void note_scripts(struct evaluation *evaluation, const struct call *call)
{
	for (size_t i = 1; i < call->words.len; i++) {
		const char *text = call->words.at[i].text, *before = call->words.at[i - 1].text;
		bool may_be_value = i > 1 && before[0] == '-';
		if (text[0] == '-' && strchr(text, '='))
			add_script(evaluation, &call->setting, strchr(text, '=') + 1, false);
		if (text[0] == '-')
			continue;
		bool exists = add_script(evaluation, &call->setting, text, i == 1);
		exists |=
			add_script(evaluation, &call->setting,
				   arena_printf(evaluation->arena, "%s/__main__.py", text), false);
		if (exists && !may_be_value)
			return;
	}
}

/* An awk program starts another only through system(), a pipe or an extension. */
static void check_awk(struct evaluation *evaluation, const struct call *call)
{
	struct arguments arguments =
		read_options(evaluation->arena, &call->words, "F= v= f|file=", OPTIONS_FIRST);
	const struct flag *file = flag_among(&arguments, "f");
	struct word code = arguments.operands.len ? arguments.operands.at[0] : (struct word){ "" };
	if (file)
		add_script(evaluation, &call->setting, file->value.text, true);
	if (file || flag_among(&arguments, "?") || code.unknown || strstr(code.text, "system") ||
	    strpbrk(code.text, "|@"))
		add_unseen(evaluation, call, "its program can start others");
}

/* These count as ordinary programs, but an approval must still cover their recipes. */
static void note_recipes(struct evaluation *evaluation, const struct call *call)
{
	static const char *const makefiles[] = { "GNUmakefile", "makefile", "Makefile" };
	struct setting setting = call->setting;
	if (called(call, "npm pnpm yarn"))
		add_script(evaluation, &setting, "package.json", false);
	if (!called(call, "make gmake"))
		return;
	struct arguments arguments =
		read_options(evaluation->arena, &call->words,
			     "C|directory= f|file|makefile= E|eval= I= o= W=", OPTIONS_ANYWHERE);
	vec_each(flag, &arguments.flags)
		if (text_equal(flag->name, "C"))
			change_folder(evaluation, &setting, flag->value);
	vec_each(flag, &arguments.flags)
		if (text_equal(flag->name, "f"))
			add_script(evaluation, &setting, flag->value.text, true);
	if (!flag_among(&arguments, "f"))
		array_each(name, makefiles)
			add_script(evaluation, &setting, *name, false);
	if (flag_among(&arguments, "E"))
		add_opaque_call(evaluation, call, "--eval can run any command");
}

enum sight see_interpreter(struct evaluation *evaluation, const struct call *call)
{
	const char *name = interpreter_name(evaluation->arena, call);
	note_recipes(evaluation, call);
	if (called(call, AWKS))
		check_awk(evaluation, call);
	if (!name)
		return SIGHT_NONE;
	if ((call->words.len == 2 && is_among(call->words.at[1].text, "--version --help -V")) ||
	    (is_among(name, "python pypy") && see_python_module(evaluation, call)))
		return SIGHT_PART;
	add_unseen(evaluation, call, "it is an interpreter, whose code cordon cannot see into");
	note_scripts(evaluation, call);
	return SIGHT_PART;
}
