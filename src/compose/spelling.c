#include "compose/spelling.h"

#include "base/text.h"

#define BLANKS " \t\r\n"
/* Far beyond any real value, and small enough that sums and products of a few cannot wrap. */
#define LARGEST 1e15

static int take_word(const char **cursor, struct buf *word, struct error *err)
{
	const char *at = *cursor;
	int quote = 0;
	for (; *at && (quote || !strchr(BLANKS, *at)); at++) {
		if (*at == '\\' && quote != '\'') {
			if (!*++at)
				return fail(err, "it ends in a backslash");
			buf_add_byte(word, *at);
		} else if (quote ? *at == quote : *at == '"' || *at == '\'') {
			quote = quote ? '\0' : *at;
		} else if (!quote && strchr(";&|<>", *at)) {
			/* Compose drops the rest of such a line without a word. */
			return fail(err,
				    "no shell reads this, so '%c' has no meaning; write [sh, "
				    "-c, \"...\"]",
				    *at);
		} else {
			buf_add_byte(word, *at);
		}
	}
	*cursor = at;
	return quote ? fail(err, "a quote is not closed") : 0;
}

int compose_split(struct arena *arena, const char *text, string_list *words, struct error *err)
{
	while (*(text += strspn(text, BLANKS))) {
		auto_buf struct buf word = { 0 };
		if (take_word(&text, &word, err) < 0)
			return -1;
		vec_push(arena, words, arena_strdup(arena, buf_text(&word)));
	}
	return 0;
}

static bool take_number(const char **at, double *number)
{
	size_t len = strspn(*at, DIGITS ".");
	char *end;
	*number = strtod(*at, &end);
	bool is_plain = len && end == *at + len;
	*at += len;
	return is_plain;
}

/* What is not zero never becomes it, since zero means "no limit". */
static int settle(const char *text, double number, uint64_t *out, struct error *err)
{
	if (number > LARGEST)
		return fail(err, "'%.40s' is too large", text);
	*out = number > 0 && number < 1 ? 1 : (uint64_t)(number + 0.5);
	return 0;
}

int compose_number(const char *text, uint64_t scale, uint64_t *scaled, struct error *err)
{
	const char *at = text;
	double number;
	if (!take_number(&at, &number) || *at)
		return fail(err, "'%.40s' is not a number", text);
	return settle(text, number * (double)scale, scaled, err);
}

int compose_size(const char *text, uint64_t *bytes, struct error *err)
{
	static const char units[] = "kKmMgGtTpP";
	const char *at = text;
	double number;
	bool is_number = take_number(&at, &number);
	at += *at == ' ';
	const char *unit = *at ? strchr(units, *at) : NULL;
	if (unit) {
		number *= (double)(KIB << (unit - units) / 2 * 10);
		at += at[1] == 'i' || at[1] == 'I' ? 2 : 1;
	}
	at += *at == 'b' || *at == 'B';
	if (!is_number || *at)
		return fail(err, "'%.40s' is not a size, like 512m or 2gb", text);
	return settle(text, number, bytes, err);
}

static bool take_time_unit(const char **at, double *ms)
{
	static const struct {
		const char *name;
		double ms;
	} units[] = { { "ns", 1e-6 }, { "us", 1e-3 }, { "ms", 1 },   { "s", 1e3 },
		      { "m", 6e4 },   { "h", 36e5 },  { "d", 864e5 } };
	array_each(unit, units) {
		if (text_starts(*at, unit->name)) {
			*at += strlen(unit->name);
			*ms = unit->ms;
			return true;
		}
	}
	return false;
}

int compose_duration(const char *text, uint64_t *ms, struct error *err)
{
	const char *at = text_equal(text, "0") ? "0s" : text;
	double total = 0, number, unit;
	do {
		if (!take_number(&at, &number) || !take_time_unit(&at, &unit))
			return fail(err, "'%.40s' is not a time, like 10s or 1m30s", text);
		total += number * unit;
	} while (*at);
	return settle(text, total, ms, err);
}
