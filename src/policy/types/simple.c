/* The simple kinds of value that a key can take. */
#include <inttypes.h>
#include <limits.h>

#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "policy/keys.h"
#include "policy/pattern_spelling.h"

#define STRING_SCHEMA "{\"type\":\"string\"}"
#define HOST_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-@:[]"

enum {
	LARGEST_EXPONENT = 40,
	LONGEST_HOST = 300
};

int expect_text(const struct node *node, struct error *err)
{
	if (node->kind != NODE_TEXT)
		return fail(err, "expected a single value, found %s", node_kind_name(node));
	return 0;
}

int expect_one_word(const struct node *node, struct error *err)
{
	int braces = 0;
	for (const char *at = node->text; *at; at++) {
		braces += (*at == '{') - (*at == '}');
		if (strchr(" \t\n", *at) || (*at == ',' && braces <= 0))
			return fail(err,
				    "'%s' could be one value or several; write a list, like "
				    "[a, b] or [\"a b\"]",
				    node->text);
	}
	return 0;
}

const char *plain_number(struct arena *arena, const char *text)
{
	size_t whole = strspn(text, DIGITS);
	const char *fraction = text + whole + (text[whole] == '.');
	size_t places = strspn(fraction, DIGITS);
	const char *rest = fraction + places;
	bool has_exponent = (*rest == 'e' || *rest == 'E') &&
			    text_only(rest + 1 + (rest[1] == '+' || rest[1] == '-'), DIGITS);
	long exponent = has_exponent ? strtol(rest + 1, NULL, 10) : 0;
	if (!whole || (!has_exponent && (*rest || !places)) || (whole > 1 && text[0] == '0') ||
	    exponent > LARGEST_EXPONENT || exponent < -LARGEST_EXPONENT)
		return text;
	/* With enough zeros on each side, the point can move either way. */
	const char *digits =
		arena_printf(arena, "%0*d%.*s%.*s%0*d", LARGEST_EXPONENT, 0, (int)whole, text,
			     (int)places, fraction, LARGEST_EXPONENT, 0);
	const char *point = digits + LARGEST_EXPONENT + whole + exponent,
		   *end = digits + strlen(digits);
	while (*digits == '0' && digits + 1 < point)
		digits++;
	while (end > point && end[-1] == '0')
		end--;
	return arena_printf(arena, "%.*s%s%.*s", (int)(point - digits), digits,
			    end > point ? "." : "", (int)(end - point), point);
}

int read_flag(const struct node *node, bool *flag, struct error *err)
{
	if (expect_text(node, err) < 0)
		return -1;
	*flag = strcasecmp(node->text, "true") == 0;
	if (node->quoted || (!*flag && strcasecmp(node->text, "false") != 0))
		return fail(err, "expected true or false without quotes, found '%s'", node->text);
	return 0;
}

bool is_plain_name(const char *text)
{
	return strlen(text) <= 64 && text_only(text, ALPHANUMERIC "._-") && !strchr("._-", text[0]);
}

static int check_path(const char *text, struct error *err)
{
	if (!*text || strlen(text) >= PATH_MAX)
		return fail(err, "a path must have 1 to %d bytes", PATH_MAX - 1);
	return 0;
}

int read_host_path(struct arena *arena, const char *base, const char *text, const char **path,
		   struct error *err)
{
	if (check_path(text, err) < 0)
		return -1;
	if (path_within("~", text)) {
		base = path_from_env("HOME");
		text = path_within("~", text);
		if (!base)
			return fail(err,
				    "~ has no meaning, since HOME is not set to an absolute path");
	}
	*path = path_clean(arena, base, text);
	return 0;
}

int read_inside_path(struct arena *arena, const char *text, const char **path, struct error *err)
{
	if (check_path(text, err) < 0)
		return -1;
	if (text[0] != '/')
		return fail(err, "'%s' is a path inside the sandbox, so it must start with /",
			    text);
	*path = path_clean(arena, "/", text);
	return 0;
}

READER(read_text)
{
	*(const char **)field = node->text;
	return expect_text(node, err);
}

READER(read_name)
{
	if (read_text(arena, key, node, field, err) < 0)
		return -1;
	return is_plain_name(node->text) ? 0 : fail(err, "a name is " PLAIN_NAME_RULE);
}

/* ssh puts it into commands of the operator's own, such as a ProxyCommand, which a shell reads. */
READER(read_ssh_host)
{
	if (read_text(arena, key, node, field, err) < 0)
		return -1;
	bool is_url = text_starts(node->text, "ssh://");
	const char *rest = node->text + (is_url ? strlen("ssh://") : 0);
	const char *name = strrchr(rest, '@') ? strrchr(rest, '@') + 1 : rest;
	const char *colon = strchr(name, ':');
	if (!is_url && colon && !strchr(colon + 1, ':'))
		return fail(err, "a host with a port is written ssh://[USER@]HOST:PORT");
	if (!*name || *rest == '-' || *rest == '@' || *name == '-' || strlen(rest) > LONGEST_HOST ||
	    rest[strspn(rest, HOST_LETTERS)])
		return fail(err,
			    "a host is [USER@]HOST, ssh://[USER@]HOST:PORT or a name from ssh's "
			    "settings, of at most %d letters, digits and . _ - @ : [ ]",
			    LONGEST_HOST);
	return 0;
}

READER(read_host_path_key)
{
	return expect_text(node, err) < 0
		       ? -1
		       : read_host_path(arena, node->origin->base, node->text, field, err);
}

READER(read_inside_path_key)
{
	return expect_text(node, err) < 0 ? -1 : read_inside_path(arena, node->text, field, err);
}

static json_t *show_text(const struct key *key, const void *field)
{
	const char *text = *(const char *const *)field;
	return text ? json_text(text) : NULL;
}

const struct key_type type_text = { "text", read_text, show_text, .schema = STRING_SCHEMA };
const struct key_type type_ssh_host = { "text", read_ssh_host, show_text, .schema = STRING_SCHEMA };
const struct key_type type_name = {
	"name", read_name, show_text,
	.schema = "{\"type\":\"string\",\"pattern\":\"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$\"}"
};
const struct key_type type_host_path = { "path", read_host_path_key, show_text,
					 .schema = STRING_SCHEMA };
const struct key_type type_inside_path = { "path", read_inside_path_key, show_text,
					   .schema = "{\"type\":\"string\",\"pattern\":\"^/\"}" };

READER(read_flag_key)
{
	return read_flag(node, field, err);
}

static json_t *show_flag(const struct key *key, const void *field)
{
	return json_boolean(*(const bool *)field);
}

const struct key_type type_flag = { "true or false", read_flag_key, show_flag,
				    .schema = "{\"type\":\"boolean\"}" };

READER(read_text_item)
{
	vec_push(arena, (string_list *)field, node->text);
	return expect_text(node, err);
}

static json_t *show_texts(const struct key *key, const void *field)
{
	const string_list *texts = field;
	return json_texts(texts->at, texts->len);
}

const struct key_type type_texts = { "list of text", read_text_item, show_texts, STRING_SCHEMA,
				     .is_list = true };

const struct key_type type_argv = {
	"argv list",     read_text_item,
	show_texts,      "{\"type\":[\"string\",\"number\",\"boolean\"]}",
	.is_list = true, .is_of_words = true
};

READER(read_pattern_item)
{
	if (expect_text(node, err) < 0 || pattern_check_spelling(arena, node->text, err) < 0)
		return -1;
	return patterns_add(arena, field, node->text, err);
}

static json_t *show_patterns(const struct key *key, const void *field)
{
	json_t *array = json_array();
	vec_each(pattern, (const pattern_list *)field)
		json_push(array, json_text(pattern->text));
	return array;
}

const struct key_type type_patterns = {
	"list of patterns", read_pattern_item, show_patterns,
	STRING_SCHEMA,      .is_list = true,   .is_of_words = true
};

READER(read_choice)
{
	if (expect_text(node, err) < 0)
		return -1;
	auto_buf struct buf all = { 0 };
	for (int i = 0; key->choices[i]; i++) {
		if (text_equal(node->text, key->choices[i])) {
			*(int *)field = i;
			return 0;
		}
		buf_printf(&all, "%s%s", i ? ", " : "", key->choices[i]);
	}
	return fail(err, "'%s' is not one of: %s", node->text, buf_text(&all));
}

static json_t *show_choice(const struct key *key, const void *field)
{
	return json_text(key->choices[*(const int *)field]);
}

const struct key_type type_choice = { "choice", read_choice, show_choice, .schema = STRING_SCHEMA };

static int fail_bound(const struct key *key, const char *side, uint64_t bound, struct error *err)
{
	json_auto_t *shown = key->type->show(key, &(struct limit){ .value = bound });
	if (json_is_string(shown))
		return fail(err, "it must be %s %s", side, json_string_value(shown));
	return fail(err, "it must be %s %.12g", side, json_number_value(shown));
}

static int read_limit(int (*parse)(const char *, uint64_t *, struct error *), const struct key *key,
		      const struct node *node, struct limit *limit, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	if (expect_text(node, err) < 0 ||
	    parse(plain_number(&arena, node->text), &limit->value, err) < 0)
		return -1;
	limit->stated = node->origin->name != NULL;
	if (limit->value < key->least)
		return fail_bound(key, "at least", key->least, err);
	return key->most && limit->value > key->most ? fail_bound(key, "at most", key->most, err)
						     : 0;
}

READER(read_count)
{
	return read_limit(parse_count, key, node, field, err);
}

READER(read_size)
{
	return read_limit(parse_size, key, node, field, err);
}

READER(read_duration)
{
	return read_limit(parse_duration, key, node, field, err);
}

READER(read_cpus)
{
	return read_limit(parse_thousandths, key, node, field, err);
}

static json_t *show_count(const struct key *key, const void *field)
{
	uint64_t count = ((const struct limit *)field)->value;
	return count ? json_integer((json_int_t)count) : NULL;
}

static json_t *show_size(const struct key *key, const void *field)
{
	return json_text(format_size(((const struct limit *)field)->value).text);
}

static json_t *show_duration(const struct key *key, const void *field)
{
	uint64_t ms = ((const struct limit *)field)->value;
	return ms ? json_text(format_duration(ms).text) : NULL;
}

static json_t *show_cpus(const struct key *key, const void *field)
{
	uint64_t thousandths = ((const struct limit *)field)->value;
	return thousandths % 1000 ? json_real((double)thousandths / 1000)
				  : json_integer((json_int_t)(thousandths / 1000));
}

const struct key_type type_count = { "count", read_count, show_count,
				     .schema = "{\"type\":\"integer\",\"minimum\":1}" };
const struct key_type type_size = {
	"size", read_size, show_size,
	.schema = "{\"type\":\"string\",\"pattern\":\"^[0-9.]+ *([Bb]|[KMGTkmgt][Ii]?[Bb]?)$\"}"
};
const struct key_type type_duration = {
	"time", read_duration, show_duration,
	.schema = "{\"type\":[\"string\",\"number\"],\"exclusiveMinimum\":0,"
		  "\"pattern\":\"^([0-9.]+|([0-9.]+ *([Mm][Ss]|[DHMSdhms]) *)+)$\"}"
};
const struct key_type type_cpus = { "number", read_cpus, show_cpus,
				    .schema = "{\"type\":\"number\",\"minimum\":0.01}" };
