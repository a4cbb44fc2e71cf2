/* Claude Code. Unattended, it works in auto mode. */
#include "agent/clients/client.h"
#include "base/text.h"

/* Bash is the only one that runs a command. None reaches the web by itself. */
#define TOOLS "Bash,Read,Edit,Write,Glob,Grep,Agent"
enum {
	HOOK_SLACK_S = 1200
};

static json_t *describe_environment(struct arena *arena, const struct policy *policy)
{
	string_list hosts = granted_hosts(arena, policy), written = { 0 }, facts = { 0 };
	vec_each(mount, &policy->mounts)
		if (mount->write)
			vec_push(arena, &written, mount->at);
	vec_push(arena, &facts, "$defaults");
	list_printf(arena, &facts,
		    "The agent runs unattended in a cordon sandbox, on the %s tier, with "
		    "no privilege on the host.",
		    tier_names[policy->tier]);
	list_printf(arena, &facts,
		    "Its workspace, %s, is private, and reaches the host only by the "
		    "operator's export. Real files that it can write: %s.",
		    policy->workspace.at, text_list(arena, &written, "none"));
	list_printf(arena, &facts,
		    "It has no network device. Hosts that a proxy lets it reach: %s.",
		    text_list(arena, &hosts, "none"));
	vec_push(arena, &facts,
		 "The credentials of its model and services are held outside, and their variables "
		 "are placeholders.");
	list_printf(arena, &facts, "The operator has authorised work on: %s.",
		    text_list(arena, &policy->agent.scope.targets, "the workspace only"));
	list_printf(arena, &facts, "The operator has put out of bounds: %s; %s.",
		    text_list(arena, &policy->task.never_touch, ""),
		    text_list(arena, &policy->agent.scope.out_of_scope, "all else"));
	return json_texts(facts.at, facts.len);
}

static const char *settings_for(struct arena *arena, const struct policy *policy)
{
	json_auto_t *settings = json_pack("{s{so}}", "autoMode", "environment",
					  describe_environment(arena, policy));
	/* A client that does not know onFailure runs the command if its hook times out. */
	if (policy->agent.is_ruled)
		json_put(settings, "hooks",
			 json_pack(
				 "{s[{sss[{sssssosI}]}]}", "PreToolUse", "matcher", "Bash", "hooks",
				 "type", "http", "onFailure", "block", "url",
				 json_sprintf("http://127.0.0.1:%d" AGENT_COMMAND_PATH, MODEL_PORT),
				 "timeout",
				 (json_int_t)(policy->approvals.timeout.value / 1000) +
					 HOOK_SLACK_S));
	return json_as_text(arena, must_have(settings));
}

static void add_arguments(struct arena *arena, const struct policy *policy, const char *prompt,
			  string_list *argv)
{
	const char *const fixed[] = { "-p",
				      "--output-format",
				      "stream-json",
				      "--verbose",
				      "--permission-mode",
				      "auto",
				      "--permission-prompts",
				      "none",
				      "--tools",
				      TOOLS,
				      "--setting-sources",
				      "",
				      "--strict-mcp-config",
				      "--no-session-persistence",
				      "--settings",
				      settings_for(arena, policy),
				      "--append-system-prompt",
				      agent_instructions(arena, policy) };
	array_each(word, fixed)
		vec_push(arena, argv, *word);
	if (policy->agent.model) {
		vec_push(arena, argv, "--model");
		vec_push(arena, argv, policy->agent.model);
	}
	vec_push(arena, argv, "--");
	vec_push(arena, argv, prompt);
}

/* WebFetch would first ask the provider's own host, which only the broker reaches. */
#define ATTENDED_SETTINGS "{\"sandbox\":{\"enabled\":false},\"skipWebFetchPreflight\":true}"
#define FIRST_STATE \
	"{\"hasCompletedOnboarding\":true,\"customApiKeyResponses\":{\"approved\":[\"" PLACEHOLDER \
	"\"]}}\n"

static void settle(struct arena *arena, const struct policy *policy, bool is_attended,
		   struct client_start *start)
{
	list_add_all(arena, &start->variables,
		     (const char *[]){ "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1",
				       "DISABLE_TELEMETRY=1", "DISABLE_ERROR_REPORTING=1",
				       "DISABLE_AUTOUPDATER=1", NULL });
	if (!is_attended)
		return;
	list_add_all(arena, &start->variables,
		     (const char *[]){ "CLAUDE_CODE_SANDBOXED=1", "DISABLE_INSTALLATION_CHECKS=1",
				       "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL=1",
				       NULL });
	/* It offers other models to a subscription than to a key. */
	if (policy->model.provider == PROVIDER_anthropic && variable("CLAUDE_CODE_OAUTH_TOKEN") &&
	    !first_variable("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"))
		list_add_all(arena, &start->variables,
			     (const char *[]){ "ANTHROPIC_API_KEY=",
					       "CLAUDE_CODE_OAUTH_TOKEN=" PLACEHOLDER, NULL });
	vec_push(arena, &start->needs->files,
		 (struct client_file){ "/etc/claude-code/managed-settings.d/cordon.json",
				       ATTENDED_SETTINGS });
	vec_push(arena, &start->needs->files, (struct client_file){ ".claude.json", FIRST_STATE });
}

static const struct login logins[] = {
	{ { "CLAUDE_CODE_USE_BEDROCK" }, PROVIDER_bedrock, "ANTHROPIC_BEDROCK_BASE_URL" },
	{ { "CLAUDE_CODE_USE_VERTEX" }, PROVIDER_vertex, "ANTHROPIC_VERTEX_BASE_URL" },
	{ { "ANTHROPIC_API_KEY", ".claude.json", "primaryApiKey" },
	  PROVIDER_anthropic,
	  "ANTHROPIC_BASE_URL" },
	{ { "ANTHROPIC_AUTH_TOKEN" }, PROVIDER_anthropic, "ANTHROPIC_BASE_URL" },
	{ { "CLAUDE_CODE_OAUTH_TOKEN" }, PROVIDER_anthropic, "ANTHROPIC_BASE_URL" },
	{ { "ANTHROPIC_PROFILE" }, PROVIDER_anthropic, "ANTHROPIC_BASE_URL" },
	{ { "ANTHROPIC_FEDERATION_RULE_ID" }, PROVIDER_anthropic, "ANTHROPIC_BASE_URL" },
	{ { 0 } }
};

static const char *const variables[] = {
	/* Each of these modes turns hooks off. */
	"CLAUDE_CODE_SIMPLE=0", "CLAUDE_CODE_SAFE_MODE=0",
	/* It takes variables from the home's .claude.json, whatever --setting-sources says. */
	"CLAUDE_CONFIG_DIR=/tmp/.claude", NULL
};

static const char *const reserved_variables[] = { "CLAUDE*",      "ANTHROPIC_*", "DISABLE_*",
						  "LD_*",         "BUN_*",       "PATH",
						  "NODE_OPTIONS", "HOME",        NULL };

static struct hook_question read_hook(const json_t *body)
{
	return (struct hook_question){
		.command = json_object_get(json_object_get(body, "tool_input"), "command"),
		.cwd = json_get_text(body, "cwd"),
		.id = json_get_text(body, "tool_use_id"),
	};
}

/* An explicit yes would skip auto mode's own check. */
static json_t *answer_hook(const char *refusal)
{
	if (!refusal)
		return json_object();
	return json_pack("{s{ssssso}}", "hookSpecificOutput", "hookEventName", "PreToolUse",
			 "permissionDecision", "deny", "permissionDecisionReason",
			 json_text(refusal));
}

/* A string, or a list of strings or of blocks with a text. */
static const char *joined_text(struct arena *arena, const json_t *content)
{
	auto_buf struct buf text = { 0 };
	if (json_is_string(content))
		return json_string_value(content);
	json_each(part, content)
		buf_printf(&text, "%s%s", part_index ? "\n" : "",
			   json_is_string(part) ? json_string_value(part)
						: json_get_text(part, "text"));
	return arena_strdup(arena, buf_text(&text));
}

static enum tool_kind kind_of_tool(const char *name)
{
	static const struct {
		const char *name;
		enum tool_kind kind;
	} tools[] = {
		{ "Bash", TOOL_SHELL }, { "Read", TOOL_READ },      { "Write", TOOL_WRITE },
		{ "Edit", TOOL_WRITE }, { "Agent", TOOL_DELEGATE }, { "Task", TOOL_DELEGATE }
	};
	array_each(tool, tools)
		if (text_equal(name, tool->name))
			return tool->kind;
	return TOOL_OTHER;
}

static void read_blocks(struct arena *arena, const json_t *event, act_list *acts)
{
	bool is_delegated = json_is_string(json_object_get(event, "parent_tool_use_id"));
	bool is_own = text_equal(json_get_text(event, "type"), "assistant");
	json_each(block, json_object_get(json_object_get(event, "message"), "content")) {
		const char *type = json_get_text(block, "type");
		struct act act = { .id = "", .name = "", .is_delegated = is_delegated };
		if (text_equal(type, "text") && is_own) {
			act.kind = ACT_SAY;
			act.text = json_get_text(block, "text");
		} else if (text_ends(type, "tool_use")) {
			act.kind = ACT_TOOL;
			act.id = json_get_text(block, "id");
			act.name = json_get_text(block, "name");
			act.tool = kind_of_tool(act.name);
			act.input = json_object_get(block, "input");
			act.text = target_of_tool(arena, act.input);
		} else if (text_ends(type, "tool_result")) {
			act.kind = ACT_RESULT;
			act.id = json_get_text(block, "tool_use_id");
			act.text = joined_text(arena, json_object_get(block, "content"));
			act.is_error = json_get_bool(block, "is_error");
			act.has_run = !act.is_error || text_starts(act.text, "Exit code");
			act.has_exit_code = act.has_run;
			if (act.is_error && act.has_run)
				act.exit_code =
					(int)strtol(act.text + strlen("Exit code"), NULL, 10);
		}
		if (act.text)
			vec_push(arena, acts, act);
	}
}

static void read_event(struct arena *arena, const json_t *event, act_list *acts)
{
	const char *type = json_get_text(event, "type"), *subtype = json_get_text(event, "subtype");
	struct act act = { .id = "" };
	if (text_equal(type, "system") && text_equal(subtype, "init")) {
		act.kind = ACT_START;
		act.name = json_get_text(event, "model");
		act.text = json_get_text(event, "permissionMode");
	} else if (text_equal(type, "system") && text_equal(subtype, "permission_denied")) {
		act.kind = ACT_REFUSAL;
		act.id = json_get_text(event, "tool_use_id");
		act.name = json_get_text(event, "decision_reason_type");
		act.text = json_get_text(event, "decision_reason");
	} else if (text_equal(type, "result")) {
		const char *answer = json_get_text(event, "result");
		act.kind = ACT_END;
		act.name = json_get_text(event, "terminal_reason");
		act.text = *answer ? answer : joined_text(arena, json_object_get(event, "errors"));
		/* An error of the API has the subtype "success". */
		act.is_error = !text_equal(subtype, "success") ||
			       !json_is_false(json_object_get(event, "is_error"));
	} else {
		read_blocks(arena, event, acts);
		return;
	}
	vec_push(arena, acts, act);
}

/* No value under six characters is redacted, so shorter words need no place here. */
/* clang-format off */
static const char *const event_words[] = {
	"assistant", "classifier", "command", "content", "decision_reason", "decision_reason_type",
	"errors", "file_path", "is_error", "message", "parent_tool_use_id", "permissionMode",
	"permission_denied", "prompt", "result", "subtype", "success", "system", "terminal_reason",
	"tool_result", "tool_use", "tool_use_id", NULL
};
/* clang-format on */

const struct agent_client claude_client = {
	.name = "claude",
	.title = "Claude Code",
	.api = API_ANTHROPIC,
	.settle = settle,
	.logins = logins,
	.login_advice = "for a subscription, `claude setup-token` prints the token",
	.instructions = ".claude/CLAUDE.md",
	.continue_words = "--continue",
	.model_variables = "ANTHROPIC_*MODEL",
	.add_arguments = add_arguments,
	.variables = variables,
	.reserved_variables = reserved_variables,
	.mode = "auto",
	.read_hook = read_hook,
	.answer_hook = answer_hook,
	.read_event = read_event,
	.event_words = event_words,
	.settings_files = "\\.claude/(settings|hooks|agents|commands|skills)|\\.claude\\.json|"
			  "\\.mcp\\.json|managed-settings",
	.project_settings = ".claude/settings.json",
	.settings_commands = "claude +(config|mcp|plugin) ",
	.settings_names = (const char *const[]){ ".claude", ".mcp.json", NULL },
};
