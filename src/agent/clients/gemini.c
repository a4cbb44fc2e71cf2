/* Google's Gemini CLI. */
#include "agent/clients/client.h"
#include "base/text.h"
#include "policy/decide.h"

static void settle(struct arena *arena, const struct policy *policy, bool is_attended,
		   struct client_start *start)
{
	json_auto_t *settings =
		json_pack("{s{sbsb}s{sb}s{sb}s{sb}s{sb}s{sbs{ss}}}", "general", "enableAutoUpdate",
			  false, "enableAutoUpdateNotification", false, "privacy",
			  "usageStatisticsEnabled", false, "telemetry", "enabled", false, "ide",
			  "hasSeenNudge", true, "tools", "sandbox", false, "security",
			  "toolSandboxing", false, "auth", "selectedType", "gemini-api-key");
	/* It passes over a system's settings that root does not own. */
	vec_push(arena, &start->needs->files,
		 (struct client_file){ ".gemini/settings.json", json_as_text(arena, settings) });
	/* Its shell tool has git ignore the system's settings, which name the author. */
	vec_push(arena, &start->needs->files,
		 (struct client_file){ ".config/git/config",
				       "[include]\n\tpath = " GIT_SETTINGS "\n" });
	list_add_all(arena, &start->variables,
		     (const char *[]){ "GEMINI_CLI_TRUST_WORKSPACE=true", "GEMINI_SANDBOX=false",
				       NULL });
}

static const struct login logins[] = {
	{ { "GEMINI_API_KEY", ".gemini/.env" }, PROVIDER_gemini, "GOOGLE_GEMINI_BASE_URL" },
	{ { "GOOGLE_API_KEY" }, PROVIDER_gemini, "GOOGLE_GEMINI_BASE_URL" },
	{ { 0 } }
};

/* It has no flag that adds to its system prompt, so the scope comes before the task. */
static void add_arguments(struct arena *arena, const struct policy *policy, const char *prompt,
			  string_list *argv)
{
	list_add_all(arena, argv,
		     (const char *[]){ "--output-format=stream-json", "--approval-mode=yolo",
				       "--extensions=none", "--allowed-mcp-server-names=none",
				       NULL });
	if (policy->agent.model)
		list_printf(arena, argv, "--model=%s", policy->agent.model);
	list_printf(arena, argv, "--prompt=%s\nThe task:\n%s", agent_instructions(arena, policy),
		    prompt);
}

static enum tool_kind kind_of_tool(const char *name)
{
	return text_equal(name, "run_shell_command")                           ? TOOL_SHELL
	       : text_equal(name, "read_file")                                 ? TOOL_READ
	       : text_equal(name, "write_file") || text_equal(name, "replace") ? TOOL_WRITE
	       : text_equal(name, "invoke_agent")                              ? TOOL_DELEGATE
									       : TOOL_OTHER;
}

static void read_event(struct arena *arena, const json_t *event, act_list *acts)
{
	const char *type = json_get_text(event, "type"), *tool = json_get_text(event, "tool_name");
	const char *error = json_get_text(json_object_get(event, "error"), "message");
	struct act act = { .id = json_get_text(event, "tool_id"), .name = "" };
	bool fails = !text_equal(json_get_text(event, "status"), "success");
	if (text_equal(type, "init")) {
		act = (struct act){ ACT_START, "", json_get_text(event, "model"), "" };
	} else if (text_equal(type, "message") &&
		   text_equal(json_get_text(event, "role"), "assistant")) {
		act = (struct act){ ACT_SAY, "", "", json_get_text(event, "content"),
				    .is_part = json_get_bool(event, "delta") };
	} else if (text_equal(type, "tool_use")) {
		act = (struct act){ ACT_TOOL,
				    act.id,
				    tool,
				    target_of_tool(arena, json_object_get(event, "parameters")),
				    .tool = kind_of_tool(tool),
				    .input = json_object_get(event, "parameters") };
	} else if (text_equal(type, "tool_result")) {
		act = (struct act){ ACT_RESULT,
				    act.id,
				    "",
				    *error ? error : json_get_text(event, "output"),
				    .is_error = fails,
				    .has_run = true };
	} else if (text_equal(type, "error")) {
		act = (struct act){ ACT_OUTPUT, "", "stdout", json_get_text(event, "message") };
	} else if (text_equal(type, "result")) {
		act = (struct act){ ACT_END, "", json_get_text(event, "status"), error,
				    .is_error = fails };
	}
	if (act.text)
		vec_push(arena, acts, act);
}

/* clang-format off */
static const char *const event_words[] = {
	"assistant", "command", "content", "file_path", "invoke_agent", "message", "output",
	"parameters", "prompt", "read_file", "replace", "result", "run_shell_command", "status",
	"success", "tool_id", "tool_name", "tool_result", "tool_use", "write_file", NULL
};
/* clang-format on */

const struct agent_client gemini_client = {
	.name = "gemini",
	.title = "Gemini CLI",
	.api = API_GEMINI,
	.settle = settle,
	.logins = logins,
	.login_advice = "a Google log-in has no token that could stay outside",
	.instructions = ".gemini/GEMINI.md",
	.continue_words = "--resume latest",
	.model_variables = "GEMINI_MODEL",
	.add_arguments = add_arguments,
	.variables = (const char *const[]){ NULL },
	.reserved_variables = (const char *const[]){ "GEMINI_*", "GOOGLE_*", "LD_*", "PATH",
						     "NODE_OPTIONS", "HOME", NULL },
	.read_event = read_event,
	.event_words = event_words,
	.settings_files = "\\.gemini/(settings|policies|commands|extensions|skills|agents|system)",
	.project_settings = ".gemini/settings.json",
	.settings_commands = "gemini +(extensions|mcp|hooks|skills) ",
	.settings_names = (const char *const[]){ ".gemini", NULL },
};
