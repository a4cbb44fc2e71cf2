/* OpenAI's Codex CLI. */
#include "agent/clients/client.h"
#include "base/text.h"

/* A provider of its own, since the built-in one wants a log-in and a WebSocket. */
#define SETTINGS \
	"model_provider = \"cordon\"\n" \
	"sandbox_mode = \"danger-full-access\"\n" \
	"check_for_update_on_startup = false\n" \
	"web_search = \"%s\"\n" \
	"analytics.enabled = false\n" \
	"feedback.enabled = false\n" \
	"tui.show_tooltips = false\n" \
	"features = { apps = false, plugins = false, remote_plugin = false, " \
	"daemon_auto_start = false, image_generation = %s }\n" \
	"[model_providers.cordon]\n" \
	"name = \"cordon\"\n" \
	"base_url = \"%s\"\n" \
	"env_key = \"%s\"\n"

static void settle(struct arena *arena, const struct policy *policy, bool is_attended,
		   struct client_start *start)
{
	const string_list *hosted = &policy->model.hosted_tools;
	bool is_azure = policy->model.provider == PROVIDER_azure;
	json_auto_t *project = json_text(policy->workspace.at);
	const char *text =
		arena_printf(arena, SETTINGS, list_has(hosted, "web_search") ? "live" : "disabled",
			     list_has(hosted, "image_generation") ? "true" : "false",
			     model_url(arena, 0, is_azure ? "/openai/v1" : "/v1"),
			     is_azure ? "AZURE_OPENAI_API_KEY" : "OPENAI_API_KEY");
	/* No setting keeps it from fetching an announcement. */
	start->needs->idle_target = is_attended ? "raw.githubusercontent.com:443" : NULL;
	/* It reads a project's own settings and hooks only if that is trusted. */
	vec_push(
		arena, &start->needs->files,
		(struct client_file){ "/etc/codex/managed_config.toml",
				      arena_printf(arena, "%s[projects.%s]\ntrust_level = \"%s\"\n",
						   text, json_as_text(arena, project),
						   is_attended ? "trusted" : "untrusted") });
}

static const struct login logins[] = { { { "OPENAI_API_KEY", ".codex/auth.json", "OPENAI_API_KEY" },
					 PROVIDER_openai,
					 "OPENAI_BASE_URL" },
				       { { "CODEX_ACCESS_TOKEN" }, PROVIDER_openai },
				       { { "AZURE_OPENAI_API_KEY" }, PROVIDER_azure },
				       { { 0 } } };

static void add_arguments(struct arena *arena, const struct policy *policy, const char *prompt,
			  string_list *argv)
{
	json_auto_t *scope = json_text(agent_instructions(arena, policy));
	list_add_all(arena, argv,
		     (const char *[]){ "exec", "--json", "--skip-git-repo-check", "--ephemeral",
				       "--ignore-user-config", "--ignore-rules",
				       "--dangerously-bypass-approvals-and-sandbox", "--config",
				       arena_printf(arena, "developer_instructions=%s",
						    json_as_text(arena, scope)),
				       NULL });
	if (policy->agent.model)
		list_printf(arena, argv, "--model=%s", policy->agent.model);
	list_add_all(arena, argv, (const char *[]){ "--", prompt, NULL });
}

static void read_command(struct arena *arena, const json_t *item, bool is_done, act_list *acts)
{
	const char *id = json_get_text(item, "id"), *status = json_get_text(item, "status");
	vec_push(arena, acts,
		 is_done ? (struct act){ ACT_RESULT, id, "",
					 json_get_text(item, "aggregated_output"),
					 .is_error = !text_equal(status, "completed"),
					 .has_run = !text_equal(status, "declined"),
					 .has_exit_code = json_is_integer(
						 json_object_get(item, "exit_code")),
					 .exit_code = (int)json_get_int(item, "exit_code") }
			 : (struct act){ ACT_TOOL, id, "shell", json_get_text(item, "command"),
					 .tool = TOOL_SHELL });
}

/* Of the other tools, only the end is sure to be told. */
static void read_finished_item(struct arena *arena, const json_t *item, act_list *acts)
{
	const char *id = json_get_text(item, "id"), *type = json_get_text(item, "type"),
		   *status = json_get_text(item, "status");
	if (text_equal(type, "agent_message"))
		vec_push(arena, acts, (struct act){ ACT_SAY, id, "", json_get_text(item, "text") });
	if (text_equal(type, "error"))
		vec_push(arena, acts,
			 (struct act){ ACT_OUTPUT, id, "stdout", json_get_text(item, "message") });
	if (text_equal(type, "agent_message") || text_equal(type, "error") ||
	    text_equal(type, "reasoning") || text_equal(type, "todo_list"))
		return;
	json_each(change, json_object_get(item, "changes"))
		vec_push(arena, acts,
			 (struct act){ ACT_TOOL, id, "apply_patch", json_get_text(change, "path"),
				       .tool = TOOL_WRITE });
	if (!text_equal(type, "file_change"))
		vec_push(arena, acts,
			 (struct act){ ACT_TOOL, id, type, target_of_tool(arena, item),
				       .tool = text_equal(type, "collab_tool_call") ? TOOL_DELEGATE
										    : TOOL_OTHER,
				       .input = item });
	vec_push(arena, acts,
		 (struct act){ ACT_RESULT, id, "", status, .is_error = text_equal(status, "failed"),
			       .has_run = true });
}

static void read_event(struct arena *arena, const json_t *event, act_list *acts)
{
	const char *type = json_get_text(event, "type");
	const json_t *item = json_object_get(event, "item");
	bool is_done = text_equal(type, "item.completed"), fails = text_equal(type, "turn.failed");
	if (text_equal(type, "thread.started"))
		vec_push(arena, acts, (struct act){ ACT_START, "", "", "" });
	else if (fails || text_equal(type, "turn.completed"))
		vec_push(arena, acts,
			 (struct act){ ACT_END, "", type,
				       json_get_text(json_object_get(event, "error"), "message"),
				       .is_error = fails });
	else if (text_equal(type, "error"))
		vec_push(arena, acts,
			 (struct act){ ACT_OUTPUT, "", "stdout", json_get_text(event, "message") });
	else if (text_equal(json_get_text(item, "type"), "command_execution") &&
		 (is_done || text_equal(type, "item.started")))
		read_command(arena, item, is_done, acts);
	else if (is_done)
		read_finished_item(arena, item, acts);
}

/* clang-format off */
static const char *const event_words[] = {
	"agent_message", "aggregated_output", "changes", "collab_tool_call", "command",
	"command_execution", "completed", "declined", "exit_code", "failed", "file_change", "item.completed",
	"item.started", "message", "prompt", "reasoning", "status", "thread.started", "todo_list",
	"turn.completed", "turn.failed", NULL
};
/* clang-format on */

const struct agent_client codex_client = {
	.name = "codex",
	.title = "Codex",
	.api = API_OPENAI,
	.settle = settle,
	.logins = logins,
	.login_advice =
		"a ChatGPT log-in has such a token only in a Business or Enterprise workspace",
	.instructions = ".codex/AGENTS.md",
	.continue_words = "resume --last",
	.add_arguments = add_arguments,
	.variables = (const char *const[]){ NULL },
	.reserved_variables = (const char *const[]){ "CODEX_*", "OPENAI_*", "AZURE_*", "LD_*",
						     "PATH", "NODE_OPTIONS", "HOME", NULL },
	.read_event = read_event,
	.event_words = event_words,
	.settings_files = "\\.codex/(config|hooks|rules|skills|agents)",
	.project_settings = ".codex/config.toml",
	.settings_commands = "codex +(features|mcp|plugin) ",
	.settings_names = (const char *const[]){ ".codex", NULL },
};
