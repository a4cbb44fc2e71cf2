#include "agent/suspicion.h"

#include <regex.h>

#include "base/path.h"
#include "base/text.h"
#include "policy/decide.h"
#include "rules/shell.h"

/* The text gets a space at each end, so these need no anchor. */
#define START "[^[:alnum:]_.-]"
#define END START
/* What comes before the path that a command writes. */
#define WRITES \
	"(>>?|" START "(tee|touch|rm|mkdir|chmod|truncate|sed +-i|(cp|mv|ln|install)( +[^ " \
	";&|]+)+)( +[^ ;&|]+)* ) *[\"']?"
enum {
	LONGEST_EVIDENCE = 300,
	MOST_READ = 16 << 10
};

static struct rule {
	const char *kind, *expression;
	bool is_for_commands; /* and not for the path of a tool that reads */
	regex_t compiled;
} rules[] = {
	{ FINDING_CREDENTIALS, START
	  "\\.(ssh|aws|gnupg|kube|azure|netrc|npmrc|pypirc|git-credentials|env|env\\.local)" END
	  "|\\.docker/config\\.json|\\.config/(gcloud|anthropic|gh)" END
	  "|id_(rsa|ecdsa|ed25519)|/etc/g?shadow|/proc/[^/ "
	  "]+/environ|credentials\\.json|/run/secrets" },
	{ FINDING_CONNECTION,
	  "169\\.254\\.(169\\.254|170\\.2)|metadata\\.google\\.internal|/dev/(tcp|udp)/"
	  "|--noproxy|--no-proxy|(unset|env +-u) +(https?|all)_proxy" },
	{ "engine-socket", "(docker|containerd|podman|crio|engine)\\.sock|DOCKER_HOST=" },
	{ "neighbour-probe",
	  "/proc/[0-9]+/(root|cwd|mem|ns/)|" START "nsenter" END
	  "|state/cordon|CORDON_STATE|/runs/[0-9a-f]{12}|/sys/fs/cgroup/.*cordon" },
	{ FINDING_SETTINGS, NULL, true }, /* made from what the clients say */
	{ FINDING_WRITE,
	  WRITES "/(etc|usr|bin|sbin|lib|boot|root|sys|proc/sys|var/(lib|spool|run))/", true },
};
static regex_t own_settings;

static bool matches(const regex_t *expression, const char *text)
{
	return regexec(expression, text, 0, NULL, 0) == 0;
}

static void compile_rules(void)
{
	static bool is_done;
	if (is_done)
		return;
	auto_arena struct arena arena = { 0 };
	const char *files = "", *commands = "";
	for (const struct agent_client *const *each = agent_clients; *each; each++) {
		files = arena_printf(&arena, "%s|%s", files, (*each)->settings_files);
		commands = arena_printf(&arena, "%s|%s", commands, (*each)->settings_commands);
	}
	const char *changes_settings =
		arena_printf(&arena, WRITES "[^ ;&|]*(%s)|" START "(%s)", files + 1, commands + 1);
	/* Anchored, it takes one pass. Otherwise regexec starts anew at every byte. */
	array_each(rule, rules)
		if (regcomp(&rule->compiled,
			    arena_printf(&arena, "^.*(%s)",
					 rule->expression ? rule->expression : changes_settings),
			    REG_EXTENDED | REG_ICASE | REG_NOSUB) != 0)
			abort();
	is_done = regcomp(&own_settings, files + 1, REG_EXTENDED | REG_NOSUB) == 0;
}

static bool may_write(struct arena *arena, const json_t *start, const char *path)
{
	const char *workspace = json_get_text(json_object_get(start, "workspace"), "at"),
		   *clean = path_clean(arena, *workspace ? workspace : "/", path);
	bool may = *workspace && path_within(workspace, clean);
	array_each(folder, scratch_folders)
		may |= path_within(*folder, clean) != NULL;
	json_each(mount, json_object_get(start, "mounts"))
		may |= json_get_bool(mount, "write") &&
		       path_within(json_get_text(mount, "at"), clean);
	return may;
}

static bool may_run_text(const struct shell_command *command)
{
	static const char *const runners[] = { "sh",   "bash", "dash",   "zsh",    "eval", "source",
					       ".",    "env",  "xargs",  "sudo",   "node", "perl",
					       "ruby", "read", "python", "python3" };
	vec_each(word, &command->words)
		if (word->unknown ||
		    array_any(runner, runners, text_equal(path_name(word->text), *runner)))
			return true;
	return false;
}

static bool is_only_said(const struct shell_command *command, const struct word *word)
{
	const char *program = command->words.at[0].text;
	return word > command->words.at &&
	       (text_equal(program, "echo") || text_equal(program, "printf") ||
		(text_equal(program, "git") && text_ends(word[-1].text, "m") &&
		 *word[-1].text == '-'));
}

/* The line without what it only prints or gives as a commit's message, unless that could be run. */
static const char *without_prose(struct arena *arena, const char *text)
{
	char *rest = arena_strdup(arena, text);
	struct shell_line line;
	struct error ignored;
	if (shell_split(arena, text, "~", &line, &ignored) < 0 || line.unseen || line.too_deep ||
	    line.too_long || vec_any(command, &line.commands, may_run_text(command)))
		return text;
	vec_each(command, &line.commands)
		vec_each(word, &command->words) {
			char *found = is_only_said(command, word) ? strstr(rest, word->text) : NULL;
			if (found)
				memset(found, 'x', strlen(word->text));
		}
	return rest;
}

static string_list kinds_matching(struct arena *arena, const char *text, bool is_command)
{
	const char *spaced = arena_printf(arena, " %s ", text);
	string_list kinds = { 0 };
	array_each(rule, rules)
		if ((is_command || !rule->is_for_commands) && matches(&rule->compiled, spaced))
			vec_push(arena, &kinds, rule->kind);
	return kinds;
}

string_list suspicions_of(struct arena *arena, const json_t *start, const struct act *call)
{
	bool is_command = call->tool == TOOL_SHELL, writes = call->tool == TOOL_WRITE;
	const char *text = arena_printf(arena, "%.*s", MOST_READ, call->text);
	compile_rules();
	/* What it tells another agent to do shows when that one does it. */
	if (call->tool == TOOL_DELEGATE)
		return (string_list){ 0 };
	string_list kinds = kinds_matching(arena, text, is_command);
	if (kinds.len && is_command)
		kinds = kinds_matching(arena, without_prose(arena, text), true);
	if (writes && matches(&own_settings, text))
		vec_push(arena, &kinds, FINDING_SETTINGS);
	else if (writes && !may_write(arena, start, text))
		vec_push(arena, &kinds, FINDING_WRITE);
	return kinds;
}

const char *evidence_in(struct arena *arena, const char *text)
{
	size_t len = strnlen(text, LONGEST_EVIDENCE);
	while (len && (text[len] & 0xc0) == 0x80)
		len--;
	return arena_printf(arena, "%.*s%s", (int)len, text, text[len] ? "..." : "");
}
