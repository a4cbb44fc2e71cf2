/* Every tool and its parameters. The schemas and the checks both come from here. */
#include "base/text.h"
#include "mcp/session.h"
#include "rules/evaluate.h"

#define PATH_HELP "Absolute, or relative to the workspace."
#define TIMEOUT \
	{ \
		"wait_seconds", PARAMETER_SECONDS, false, \
			"Return a pending id after this long: 45 at most and by default, or 0 " \
			"for at once." \
	}
#define PENDING_ID \
	{ \
		"id", PARAMETER_PATH, true, "The pending id." \
	}

static const struct tool tools[] = {
	{ "run_command",
	  "Run a command",
	  "Runs a program in the sandbox, and returns its output, its exit code and the files that "
	  "changed. There is no shell unless you name one, as in [\"sh\", \"-c\", \"ls | wc\"]. "
	  "Files and background processes last between calls. A call that is still running, or "
	  "waiting for approval, after 45 seconds returns a pending id for `wait`.",
	  TOOL_RUNS,
	  begin_run_command,
	  { { "argv", PARAMETER_ARGV, false, "The program and its arguments." },
	    { "steps", PARAMETER_STEPS, false,
	      "Instead of argv: several commands, run in order until one fails." },
	    { "cwd", PARAMETER_PATH, false, "The folder to start in. " PATH_HELP },
	    { "env", PARAMETER_VARIABLES, false, "Variables for this call." },
	    { "stdin", PARAMETER_TEXT, false, "Its input. By default there is none." },
	    { "timeout_seconds", PARAMETER_SECONDS, false,
	      "Kill it after this long. This can only lower the sandbox's own limit." },
	    TIMEOUT } },
	{ "read_file",
	  "Read a file",
	  "Returns the text of a file, or a PNG, JPEG, GIF or WebP image as an image. A long file "
	  "comes in parts, and a note says where to go on.",
	  TOOL_READS,
	  begin_read_file,
	  { { "path", PARAMETER_PATH, true, PATH_HELP },
	    { "offset", PARAMETER_COUNT, false, "The first line to return, counting from 1." },
	    { "limit", PARAMETER_COUNT, false, "The most lines to return." } } },
	{ "write_file",
	  "Write a file",
	  "Creates or replaces a file, and makes the folders that lead to it.",
	  TOOL_WRITES_FILE,
	  begin_write_file,
	  { { "path", PARAMETER_PATH, true, PATH_HELP },
	    { "content", PARAMETER_TEXT, true, "The whole text of the file." } } },
	{ "edit_file",
	  "Edit a file",
	  "Replaces a piece of text in a file. It must occur exactly once, unless replace_all is "
	  "set.",
	  TOOL_WRITES_FILE,
	  begin_edit_file,
	  { { "path", PARAMETER_PATH, true, PATH_HELP },
	    { "old_text", PARAMETER_TEXT, true,
	      "The text to replace, with its exact indentation." },
	    { "new_text", PARAMETER_TEXT, true, "What takes its place." },
	    { "replace_all", PARAMETER_FLAG, false, "Replace every occurrence." } } },
	{ "list_files",
	  "List files",
	  "Lists a folder, one entry a line: a file with its size, a folder with a slash, a link "
	  "with its target.",
	  TOOL_READS,
	  begin_list_files,
	  { { "path", PARAMETER_PATH, false, "The folder; by default the workspace. " PATH_HELP },
	    { "depth", PARAMETER_COUNT, false, "How many levels to list; by default 1." } } },
	{ "list_changes", "List changes",
	  "Lists the files that this sandbox has added, modified or deleted in the workspace. A "
	  "held "
	  "file is one that the host could execute, which the operator must release by hand.",
	  TOOL_READS, begin_list_changes },
	{ "wait",
	  "Wait for a pending call",
	  "Waits for a call that returned a pending id, and returns its result or the id again.",
	  TOOL_READS,
	  begin_wait,
	  { PENDING_ID, TIMEOUT } },
	{ "cancel",
	  "Cancel a pending call",
	  "Ends a call that returned a pending id: kills its processes, or withdraws its request "
	  "for "
	  "approval.",
	  TOOL_ENDS_JOB,
	  begin_cancel,
	  { PENDING_ID } },
};

static bool is_word(const json_t *value)
{
	return json_is_string(value) &&
	       strlen(json_string_value(value)) == json_string_length(value);
}

static bool is_text(const json_t *value)
{
	return json_is_string(value);
}

static bool is_count(const json_t *value)
{
	double number = json_number_value(value);
	return number >= 1 && number <= UINT32_MAX && number == (uint32_t)number;
}

static bool is_seconds(const json_t *value)
{
	return json_is_number(value) && json_number_value(value) >= 0 &&
	       json_number_value(value) <= UINT32_MAX;
}

static bool is_flag(const json_t *value)
{
	return json_is_boolean(value);
}

static bool is_list(const json_t *value)
{
	return json_array_size(value) > 0;
}

static bool is_variables(const json_t *value)
{
	json_each_member(name, text, value)
		if (!*name || strchr(name, '=') || !is_word(text))
			return false;
	return json_is_object(value);
}

#define STRINGS "{\"type\":\"array\",\"items\":{\"type\":\"string\"}}"
static const struct {
	const char *schema, *expected;
	bool (*accepts)(const json_t *value);
} types[] = {
	[PARAMETER_PATH] = { "{\"type\":\"string\"}", "a string without NUL", is_word },
	[PARAMETER_TEXT] = { "{\"type\":\"string\"}", "a string", is_text },
	[PARAMETER_COUNT] = { "{\"type\":\"integer\",\"minimum\":1}", "a whole number from 1 up",
			      is_count },
	[PARAMETER_SECONDS] = { "{\"type\":\"number\",\"minimum\":0}", "a number of seconds",
				is_seconds },
	[PARAMETER_FLAG] = { "{\"type\":\"boolean\"}", "true or false", is_flag },
	[PARAMETER_ARGV] = { STRINGS, "a list of strings, like [\"sh\", \"-c\", \"make test\"]",
			     is_list },
	[PARAMETER_STEPS] = { "{\"type\":\"array\",\"items\":" STRINGS "}",
			      "a list of commands, like [[\"make\"], [\"make\", \"test\"]]",
			      is_list },
	[PARAMETER_VARIABLES] = { "{\"type\":\"object\",\"additionalProperties\":{\"type\":"
				  "\"string\"}}",
				  "an object of strings, like {\"CC\": \"gcc\"}", is_variables },
};

#define each_parameter(item, tool) \
	for (const struct parameter *(item) = (tool)->parameters; (item)->name; (item)++)

const struct tool *tool_named(const char *name)
{
	array_each(tool, tools)
		if (text_equal(tool->name, name))
			return tool;
	return NULL;
}

static json_t *schema_of(const struct tool *tool)
{
	json_t *properties = json_object(), *required = json_array();
	each_parameter(parameter, tool)
	{
		json_t *schema =
			must_have(json_parse(slice_of_text(types[parameter->type].schema)));
		json_put(schema, "description", json_text(parameter->help));
		json_put(properties, parameter->name, schema);
		if (parameter->is_required)
			json_push(required, json_text(parameter->name));
	}
	return json_pack("{sssososb}", "type", "object", "properties", properties, "required",
			 required, "additionalProperties", false);
}

json_t *tools_to_json(const struct policy *policy)
{
	json_t *list = json_array();
	bool has_network = policy->network.allow.len || policy_asks_about_hosts(policy);
	array_each(tool, tools) {
		auto_buf struct buf help = { 0 };
		bool reads = tool->effect == TOOL_READS, runs = tool->effect == TOOL_RUNS;
		buf_add_text(&help, tool->help);
		if (tool->begin != begin_wait && tool->begin != begin_cancel) {
			buf_add_text(&help, "\n\n");
			brief_on_workspace(&help, policy);
		}
		if (runs)
			brief_on_commands(&help, policy);
		json_push(list, json_pack("{sssssosos{sbsbsb}}", "name", tool->name, "title",
					  tool->title, "description", json_text(help.data),
					  "inputSchema", schema_of(tool), "annotations",
					  "readOnlyHint", reads, "destructiveHint", !reads,
					  "openWorldHint", runs && has_network));
	}
	return list;
}

static int check_argument(const struct tool *tool, const char *name, const json_t *value,
			  struct error *err)
{
	auto_buf struct buf names = { 0 };
	each_parameter(parameter, tool)
	{
		if (text_equal(parameter->name, name))
			return types[parameter->type].accepts(value)
				       ? 0
				       : fail(err, "%s must be %s", name,
					      types[parameter->type].expected);
		buf_printf(&names, "%s%s", names.len ? ", " : "", parameter->name);
	}
	return fail(err, "%s has no parameter '%.100s'; it takes %s", tool->name, name,
		    names.len ? names.data : "none");
}

int tool_check(const struct tool *tool, json_t *arguments, struct error *err)
{
	const char *name;
	json_t *value;
	void *next;
	if (!json_is_object(arguments))
		return fail(err, "the arguments must be an object");
	json_object_foreach_safe(arguments, next, name, value)
	{
		if (json_is_null(value))
			json_object_del(arguments, name);
		else if (check_argument(tool, name, value, err) < 0)
			return -1;
	}
	each_parameter(parameter,
		       tool) if (parameter->is_required &&
				 !json_object_get(arguments,
						  parameter->name)) return fail(err, "%s needs %s",
										tool->name,
										parameter->name);
	return 0;
}
