/* The parsers that read a gateway request's arguments: lines of shell, and amounts. */
#include "base/decimal.h"
#include "rules/shell.h"
#include "targets.h"

static struct shell_line split(struct arena *arena, const char *text)
{
	struct shell_line line;
	struct error err;
	require(shell_split(arena, text, "/h", &line, &err) == 0);
	return line;
}

/* Words that were made out must come back the same once they are quoted. */
static void require_stable(struct arena *arena, const word_list *words)
{
	auto_buf struct buf text = { 0 };
	buf_add_text(&text, "x");
	vec_each(word, words)
		buf_printf(&text, " %s", text_shell_word(arena, word->text));
	struct shell_line again = split(arena, text.data);
	require(!again.unseen && again.commands.len == 1);
	const word_list *read = &again.commands.at[0].words;
	require(read->len == words->len + 1 && !words_have_unknown(read));
	for (size_t i = 0; i < words->len; i++)
		require(text_equal(read->at[i + 1].text, words->at[i].text));
}

static void check_shell(struct slice input)
{
	auto_arena struct arena arena = { 0 };
	/* On the heap by itself, so that a read past its end is caught. */
	auto_free char *text =
		must_have(strndup(input.len ? (const char *)input.ptr : "", input.len));
	struct shell_line line = split(&arena, text);
	require(line.commands.len <= SHELL_MAX_COMMANDS);
	require(line.unseen || !(line.too_deep || line.too_long));
	vec_each(command, &line.commands) {
		require(line.unseen || !command->repeats);
		require_stable(&arena, &command->words);
		vec_each(word, &command->words)
			require(!word->unknown || strpbrk(text, "$`*?[{~<>\\"));
	}
	if (!strpbrk(text, "'\\#<") &&
	    (strchr(text, '`') || (strstr(text, "$(") && !strstr(text, "$$"))))
		require(line.unseen);
}

const struct target shell_target = {
	"shell",
	check_shell,
	{ BYTES("A=1 make -j2 'a b' \"c $D\" 2>&1 | tee log && cd ~/x; rm -rf *.o # end"),
	  BYTES("for f in $(ls `pwd`); do if [ -f \"${f%.c}\" ]; then (cat <$f); fi; done"),
	  BYTES("cat <<-E >f\n\t$(id)\n\tE\nf() { diff <(a) {b,c} $'\\n' &>/dev/null; }\n"),
	  BYTES("case $1 in a) b \\\n c;; esac || ! time { d; } &") },
};

static void check_decimal(struct slice input)
{
	auto_free char *text =
		must_have(strndup(input.len ? (const char *)input.ptr : "", input.len));
	struct decimal value, again;
	struct error err;
	if (decimal_parse(text, &value, &err) < 0)
		return;
	struct short_text shown = decimal_format(value);
	require(text_only(text, DIGITS ".") && text_starts(text, shown.text));
	const char *dropped = text + strlen(shown.text);
	require(!*dropped || (strchr(text, '.') && text_only(dropped, ".0")));
	require(decimal_parse(shown.text, &again, &err) == 0 && decimal_compare(value, again) == 0);
}

const struct target decimal_target = {
	"decimal",
	check_decimal,
	{ BYTES("19.990"), BYTES("0"), BYTES("999999999999999999.999999999"), BYTES("-1e9") },
};
