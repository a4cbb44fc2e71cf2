/* The form of one task. What it may ask of the policy is for narrow.c. */
#include "programs/batch/task.h"

#include <limits.h>

#include "agent/agent.h"
#include "base/path.h"
#include "base/text.h"
#include "record/batches.h"
#include "wire/bundle.h"

#define LONGEST_WORD (128 * KIB - 1) /* the kernel's bound for one argument or variable */
#define LONGEST_LIST MIB
#define LARGEST_OBJECT (64 * KIB)
enum {
	MOST_ITEMS = 4096,
	MOST_FILES = 256,
	LONGEST_FILE_PATH = 500
};

static int check_word(const json_t *value, size_t longest, struct error *err)
{
	if (!json_is_string(value))
		return fail(err, "expected text in quotes");
	if (strlen(json_string_value(value)) != json_string_length(value))
		return fail(err, "it cannot hold a NUL");
	return json_string_length(value) > longest
		       ? fail(err, "it may have at most %zu bytes", longest)
		       : 0;
}

static int read_text(const json_t *value, size_t longest, const char **text, struct error *err)
{
	if (check_word(value, longest, err) < 0)
		return -1;
	*text = json_string_value(value);
	return (*text)[strspn(*text, " \t\r\n")] ? 0 : fail(err, "it is empty");
}

static int read_list(struct arena *arena, const json_t *list, string_list *items, struct error *err)
{
	size_t total = 0;
	if (!json_is_array(list))
		return fail(err, "expected a list like [\"a\", \"b\"]");
	json_each(item, list) {
		if (check_word(item, LONGEST_WORD, err) < 0)
			return fail_within(err, "item %zu", item_index + 1);
		total += json_string_length(item);
		vec_push(arena, items, json_string_value(item));
	}
	if (json_array_size(list) > MOST_ITEMS || total > LONGEST_LIST)
		return fail(err, "it may have at most %d items, and %s in all", MOST_ITEMS,
			    format_size(LONGEST_LIST).text);
	return 0;
}

#define FIELD(name) \
	static int name(struct arena *arena, json_t *value, struct batch_task *task, \
			struct error *err)

FIELD(read_id)
{
	auto_buf struct buf shown = { 0 };
	if (json_is_integer(value))
		task->id = arena_printf(arena, "%lld", json_integer_value(value));
	else if (read_text(value, LONGEST_TASK_ID, &task->id, err) < 0)
		return -1;
	text_add_escaped(&shown, task->id, strlen(task->id));
	if (!text_equal(buf_text(&shown), task->id))
		return fail(err, "it cannot hold a control character or an invisible one");
	task->folder = task_folder(arena, task->id);
	if (!bundle_path_is_plain(task->id) || strlen(task->folder) > NAME_MAX)
		return fail(
			err,
			"it names a folder in an export, so no part between slashes is empty, . "
			"or .., and it has at most %d bytes once punctuation is written as %%XX",
			NAME_MAX);
	return 0;
}

FIELD(read_argv)
{
	if (read_list(arena, value, &task->argv, err) < 0)
		return -1;
	return task->argv.len && *task->argv.at[0] ? 0 : fail(err, "it names no program");
}

FIELD(read_prompt)
{
	return read_text(value, LONGEST_PROMPT, &task->prompt, err);
}

FIELD(read_workspace)
{
	return read_text(value, PATH_MAX - 1, &task->workspace, err);
}

static int check_file_path(struct arena *arena, const json_t *files, const char *path,
			   struct error *err)
{
	if (!bundle_path_is_plain(path) || strlen(path) > LONGEST_FILE_PATH)
		return fail(err, "a path is relative, has no . or .. in it, and at most %d bytes",
			    LONGEST_FILE_PATH);
	for (const char *part = path; *part; part = path_parent(arena, part)) {
		if (strlen(path_name(part)) > NAME_MAX)
			return fail(err, "a name may have at most %d bytes", NAME_MAX);
		if (part != path && json_object_get(files, part))
			return fail(err, "'%s' is a file too", part);
	}
	return 0;
}

FIELD(read_files)
{
	if (!json_is_object(value) || json_object_size(value) > MOST_FILES)
		return fail(err, "expected an object from at most %d paths to their text",
			    MOST_FILES);
	json_each_member(path, content, value) {
		if (!json_is_string(content))
			return fail(err, "'%.200s': expected text in quotes", path);
		if (check_file_path(arena, value, path, err) < 0)
			return fail_within(err, "'%.200s'", path);
		vec_push(arena, &task->files,
			 (struct task_file){ .path = path, .content = json_bytes(content) });
	}
	task->has_files = true;
	return 0;
}

FIELD(read_input)
{
	task->input = json_bytes(value);
	return json_is_string(value) ? 0 : fail(err, "expected text in quotes");
}

FIELD(read_env)
{
	size_t total = 0;
	if (!json_is_object(value))
		return fail(err, "expected an object like {\"SEED\": \"1\"}");
	json_each_member(name, text, value) {
		if (!text_only(name, ALPHANUMERIC "_.-") || strchr(DIGITS, name[0]) ||
		    strlen(name) > NAME_MAX)
			return fail(err, "'%.*s' is not a variable's name",
				    (int)strcspn(name, "=") + 1, name);
		if (json_is_null(text))
			return fail(err, "%s: only the policy can pass a variable of the host",
				    name);
		if (check_word(text, LONGEST_WORD - strlen(name) - 1, err) < 0)
			return fail_within(err, "%s", name);
		total += json_string_length(text);
		vec_push(arena, &task->env,
			 (struct variable){ .name = name, .value = json_string_value(text) });
	}
	if (json_object_size(value) > MOST_ITEMS || total > LONGEST_LIST)
		return fail(err, "it may have at most %d variables, and %s in all", MOST_ITEMS,
			    format_size(LONGEST_LIST).text);
	return 0;
}

FIELD(read_timeout)
{
	if (!json_is_number(value) && check_word(value, NAME_MAX, err) < 0)
		return fail(err, "expected seconds, or a time like \"10m\"");
	return parse_duration(json_is_number(value)
				      ? arena_printf(arena, "%.3f", json_number_value(value))
				      : json_string_value(value),
			      &task->timeout_ms, err);
}

FIELD(read_allow)
{
	task->has_allow = true;
	return read_list(arena, value, &task->allow, err);
}

FIELD(read_services)
{
	task->has_services = true;
	return read_list(arena, value, &task->services, err);
}

FIELD(read_image)
{
	return read_text(value, NAME_MAX, &task->image, err);
}

FIELD(read_compose)
{
	const json_t *service = json_object_get(value, "service");
	if (!json_is_object(value))
		return read_text(value, PATH_MAX - 1, &task->compose, err);
	if (!json_object_get(value, "file") || json_object_size(value) != 1U + (service != NULL))
		return fail(err, "expected a path, or {\"file\": PATH, \"service\": NAME}");
	return service && read_text(service, NAME_MAX, &task->service, err) < 0
		       ? -1
		       : read_text(json_object_get(value, "file"), PATH_MAX - 1, &task->compose,
				   err);
}

static int read_object(json_t *value, const char *example, json_t **field, struct error *err)
{
	*field = value;
	if (!json_is_object(value))
		return fail(err, "expected an object like %s", example);
	return json_dumpb(value, NULL, 0, JSON_COMPACT) > LARGEST_OBJECT
		       ? fail(err, "it may have at most %s", format_size(LARGEST_OBJECT).text)
		       : 0;
}

FIELD(read_judge)
{
	return read_object(value, "{\"changes\": true, \"argv\": [\"make\", \"test\"]}",
			   &task->judge, err);
}

FIELD(read_limits)
{
	return read_object(value, "{\"memory\": \"1GiB\"}", &task->limits, err);
}

FIELD(read_metadata)
{
	return read_object(value, "{\"split\": \"dev\"}", &task->metadata, err);
}

static int read_field(struct arena *arena, const char *name, json_t *value, struct batch_task *task,
		      struct error *err)
{
	static const struct {
		const char *name;
		int (*read)(struct arena *, json_t *, struct batch_task *, struct error *);
	} fields[] = {
		{ "id", read_id },
		{ "argv", read_argv },
		{ "prompt", read_prompt },
		{ "workspace", read_workspace },
		{ "files", read_files },
		{ "stdin", read_input },
		{ "env", read_env },
		{ "allow", read_allow },
		{ "timeout", read_timeout },
		{ "services", read_services },
		{ "image", read_image },
		{ "compose", read_compose },
		{ "judge", read_judge },
		{ "limits", read_limits },
		{ "metadata", read_metadata },
	};
	struct spelling spelling = { .word = name };
	array_each(field, fields)
		if (text_equal(name, field->name))
			return !json_is_null(value) && field->read(arena, value, task, err) < 0
				       ? fail_within(err, "%s", name)
				       : 0;
	array_each(field, fields)
		spelling_consider(&spelling, field->name);
	if (spelling.nearest && strlen(name) > 3)
		return fail(err, "unknown key '%s'; did you mean '%s'?", name, spelling.nearest);
	return fail(err,
		    "unknown key '%.100s'; a task has id, argv, prompt, workspace, files, stdin, "
		    "env, timeout, allow, services, image, compose, judge, limits and metadata",
		    name);
}

int task_parse(struct arena *arena, struct slice line, struct batch_task *task, struct error *err)
{
	json_error_t fault;
	if (line.len >= 2 && (line.ptr[0] >= 0xfe || !line.ptr[0] || !line.ptr[1]))
		return fail(err,
			    "this is not UTF-8; if it is UTF-16, `iconv -f UTF-16` converts it");
	task->json = json_loadb((const char *)line.ptr, line.len,
				JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL | JSON_DECODE_ANY, &fault);
	if (!task->json) {
		/* What Jansson quotes could be part of a secret. */
		const char *quote = strstr(fault.text, " near '");
		return fail(err, "%s, at column %d: %.*s",
			    fault.line > 1
				    ? arena_printf(arena, "not JSON in its line %d", fault.line)
				    : "not one line of JSON",
			    fault.column,
			    (int)(quote ? (size_t)(quote - fault.text) : strlen(fault.text)),
			    fault.text);
	}
	if (!json_is_object(task->json))
		return fail(err, "a task is an object, like "
				 "{\"id\": \"a\", \"argv\": [\"true\"]}");
	json_each_member(name, value, task->json)
		if (read_field(arena, name, value, task, err) < 0)
			return -1;
	if (!task->id)
		return fail(err, "a task needs an id");
	if (!task->argv.len == !task->prompt)
		return fail(err, "a task needs either argv or prompt%s",
			    task->prompt ? ", and not both" : "");
	if (task->image && task->compose)
		return fail(err, "a task has an image or a Compose file, and not both");
	if (task->prompt && task->input.ptr)
		return fail(err, "stdin is for a task with argv; give an agent `files`");
	return 0;
}

void task_close(struct batch_task *task)
{
	json_decref(task->json);
	task->json = NULL;
}
