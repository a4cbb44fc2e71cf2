/* The kinds of value in the `image` and `setup` sections. */
#include "base/account.h"
#include "base/text.h"
#include "policy/keys.h"

enum {
	MOST_KEYS = 64,
	MOST_FOLDERS = 64,
	MOST_STEPS = 256
};

READER(read_key_file)
{
	string_list *paths = field;
	const char *path;
	if (paths->len == MOST_KEYS)
		return fail(err, "there may be at most %d keys", MOST_KEYS);
	if (type_host_path.read(arena, key, node, &path, err) < 0)
		return -1;
	vec_push(arena, paths, path);
	return 0;
}

static json_t *show_key_files(const struct key *key, const void *field)
{
	return ((const string_list *)field)->len ? type_texts.show(key, field) : NULL;
}

const struct key_type type_key_files = { "list of paths", read_key_file, show_key_files,
					 "{\"type\":\"string\"}", .is_list = true };

READER(read_folder)
{
	string_list *paths = field;
	const char *path;
	if (paths->len == MOST_FOLDERS)
		return fail(err, "there may be at most %d folders", MOST_FOLDERS);
	if (type_inside_path.read(arena, key, node, &path, err) < 0)
		return -1;
	list_add_once(arena, paths, path);
	return 0;
}

const struct key_type type_folders = { "list of paths", read_folder, show_key_files,
				       "{\"type\":\"string\"}", .is_list = true };

READER(read_word)
{
	return type_texts.read(arena, key, node, field, err);
}

/* Like type_texts, but left out of a policy that is shown when it is empty. */
const struct key_type type_words = {
	"list of text",          read_word,       show_key_files,
	"{\"type\":\"string\"}", .is_list = true, .is_of_words = true
};

READER(read_optional_choice)
{
	return type_choice.read(arena, key, node, field, err);
}

static json_t *show_optional_choice(const struct key *key, const void *field)
{
	return *(const int *)field == SEVERITY_UNSTATED ? NULL : type_choice.show(key, field);
}

const struct key_type type_optional_choice = { "choice", read_optional_choice, show_optional_choice,
					       .schema = "{\"type\":\"string\"}" };

READER(read_step)
{
	step_list *steps = field;
	string_list argv = { 0 };
	if (node->kind != NODE_LIST || !node->items.len)
		return fail(err, "a step is a list of words, like [apt-get, update] or "
				 "[sh, -c, \"cd src && make install\"]");
	if (steps->len == MOST_STEPS)
		return fail(err, "there may be at most %d steps", MOST_STEPS);
	vec_each(word, &node->items)
		if (type_texts.read(arena, key, *word, &argv, err) < 0)
			return -1;
	vec_push(arena, steps, argv);
	return 0;
}

static json_t *show_steps(const struct key *key, const void *field)
{
	json_t *array = json_array();
	vec_each(step, (const step_list *)field)
		json_push(array, json_texts(step->at, step->len));
	return array;
}

const struct key_type type_steps = { "list of argv lists", read_step, show_steps,
				     "{\"type\":\"array\",\"minItems\":1,\"items\":{\"type\":["
				     "\"string\",\"number\",\"boolean\"]}}",
				     .is_list = true };

READER(read_user)
{
	if (expect_text(node, err) < 0)
		return -1;
	if (!is_user_name(node->text))
		return fail(err, "a user is " USER_NAME_RULE);
	*(const char **)field = text_equal(node->text, SANDBOX_USER) ? NULL : node->text;
	return 0;
}

static json_t *show_user(const struct key *key, const void *field)
{
	return type_text.show(key, field);
}

const struct key_type type_user = { "text", read_user, show_user,
				    .schema = "{\"type\":[\"string\",\"integer\"]}" };

READER(read_quiet_flag)
{
	return read_flag(node, field, err);
}

static json_t *show_quiet_flag(const struct key *key, const void *field)
{
	return *(const bool *)field ? json_true() : NULL;
}

/* Like type_flag, but left out of a policy that is shown when it is false. */
const struct key_type type_quiet_flag = { "true or false", read_quiet_flag, show_quiet_flag,
					  .schema = "{\"type\":\"boolean\"}" };
