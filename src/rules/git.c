/* git: its own options, which come before the subcommand, and the built-in rules for it. */
#include "base/text.h"
#include "rules/builtin.h"

#define OWN_OPTIONS \
	"C= c= config-env= git-dir= work-tree= namespace= exec-path? p|paginate P|no-pager bare " \
	"no-replace-objects no-optional-locks no-advice literal-pathspecs glob-pathspecs " \
	"noglob-pathspecs icase-pathspecs v|version h|help"
#define INERT_KEYS \
	"user.name user.email color.* advice.* core.quotepath core.autocrlf core.filemode " \
	"commit.gpgsign init.defaultbranch safe.directory pull.rebase gc.auto"
/* An alias cannot take one of these names. */
#define SUBCOMMANDS \
	"add am annotate apply archive bisect blame branch bundle cat-file check-attr " \
	"check-ignore checkout cherry cherry-pick clean clone commit commit-tree config " \
	"count-objects describe diff diff-files diff-index diff-tree fetch for-each-ref " \
	"format-patch fsck gc grep hash-object help init log ls-files ls-remote ls-tree merge " \
	"merge-base merge-tree mv name-rev notes prune pull push range-diff read-tree rebase " \
	"reflog remote repack reset restore rev-list rev-parse revert rm shortlog show " \
	"show-branch show-ref sparse-checkout stash status submodule switch symbolic-ref tag " \
	"update-index update-ref var version whatchanged worktree write-tree"

static void check_git_setting(struct evaluation *evaluation, struct call *call, struct word setting,
			      word_list *rest)
{
	struct arena *arena = evaluation->arena;
	size_t len = strcspn(setting.text, "=");
	char *key = arena_strndup(arena, setting.text, len);
	for (char *at = key; *at; at++)
		*at = (char)(strchr(UPPER_CASE, *at) ? *at - 'A' + 'a' : *at);
	if (setting.unknown || !is_among(key, INERT_KEYS))
		add_opaque_call(
			evaluation, call,
			arena_printf(arena, "the setting %s can change what git runs", key));
	call->setting.git_redirected |=
		setting.unknown || is_among(key, "remote.* url.* include* core.sshcommand");
	if (evaluation->gave_up || !rest->len || !setting.text[len] ||
	    !text_starts(key, "alias.") ||
	    strcasecmp(key + strlen("alias."), rest->at[0].text) != 0 ||
	    is_among(rest->at[0].text, SUBCOMMANDS))
		return;
	const char *body = setting.text + len + 1;
	word_list after = words_from(rest, 1);
	check_line(evaluation, call,
		   arena_printf(arena, "%s%s %s", *body == '!' ? "" : "git ", body + (*body == '!'),
				words_joined(arena, &after)),
		   call->setting);
}

/* Subcommands that take a command to run. */
static void see_inner_commands(struct evaluation *evaluation, const struct call *call)
{
	word_list words = words_from(&call->words, 1);
	const char *verb = words.at[0].text;
	const char *spec = text_equal(verb, "rebase") ? "@line|x|exec="
			   : text_equal(verb, "grep") ? "@line|O|open-files-in-pager? e="
			   : text_equal(verb, "clone")
				   ? "@line|u|upload-pack|c|config|template= b= o="
			   : is_among(verb, "fetch pull push ls-remote archive")
				   ? "@line|upload-pack|receive-pack|exec="
				   : NULL;
	struct arguments arguments =
		read_options(evaluation->arena, &words, spec ? spec : "", OPTIONS_FIRST);
	struct setting setting = call->setting;
	const char *line = NULL;
	if (is_among(verb, "submodule bisect") && arguments.operands.len &&
	    is_among(arguments.operands.at[0].text, "foreach run")) {
		word_list inner =
			read_options(evaluation->arena, &arguments.operands, "", OPTIONS_FIRST)
				.operands;
		line = words_joined(evaluation->arena, &inner);
	} else if (spec) {
		arguments = read_options(evaluation->arena, &words, spec, OPTIONS_ANYWHERE);
		const struct flag *flag = flag_among(&arguments, "@line");
		line = !flag ? NULL : flag->value.text ? flag->value.text : "";
	}
	if (!line)
		return;
	setting.repeats = setting.cwd_is_guess = true;
	add_opaque_call(evaluation, call,
			arena_printf(evaluation->arena, "git %s is given a command to run", verb));
	check_line(evaluation, call, line, setting);
}

void strip_git_options(struct evaluation *evaluation, struct call *call)
{
	struct arena *arena = evaluation->arena;
	const char *name = call->program.names.at[0];
	bool is_dashed = text_starts(name, "git-");
	if (!is_dashed && !called(call, "git"))
		return;
	struct arguments arguments = { .operands = words_from(&call->words, 1) };
	if (!is_dashed)
		arguments = read_options(arena, &call->words, OWN_OPTIONS, OPTIONS_FIRST);
	vec_each(flag, &arguments.flags) {
		if (text_equal(flag->name, "C"))
			change_folder(evaluation, &call->setting, flag->value);
		if (is_among(flag->name, "c config-env"))
			check_git_setting(evaluation, call, flag->value, &arguments.operands);
		else if (flag->value.unknown || text_equal(flag->name, "?") ||
			 (text_equal(flag->name, "exec-path") && flag->value.text))
			add_opaque_call(evaluation, call,
					"it has an option that cordon cannot follow");
	}
	word_list words = { 0 };
	vec_push(arena, &words, call->words.at[0]);
	if (is_dashed)
		vec_push(arena, &words, (struct word){ name + strlen("git-") });
	vec_extend(arena, &words, &arguments.operands);
	call->words = words;
	list_add_once(arena, &call->program.names, "git");
}

void see_through_git(struct evaluation *evaluation, const struct call *call)
{
	if (!called(call, "git") || call->words.len < 2)
		return;
	if (call->words.at[1].unknown || !is_among(call->words.at[1].text, SUBCOMMANDS))
		add_unseen(evaluation, call, "its subcommand may be an alias or another program");
	see_inner_commands(evaluation, call);
}

/* The broker then rules on the push, and shows its refs. */
static bool pushes_only_to_services(const struct policy *policy)
{
	vec_each(service, &policy->services)
		if (service->is_git)
			return !policy->network.allow.len;
	return false;
}

static void classify_push(struct evaluation *evaluation, const struct call *call,
			  const word_list *words)
{
	struct arguments arguments = read_options(evaluation->arena, words,
						  "@force|f|force|d|delete|mirror|prune "
						  "@force|force-with-lease? repo= o|push-option= "
						  "receive-pack|exec= recurse-submodules=",
						  OPTIONS_ANYWHERE);
	const struct flag *repository = flag_among(&arguments, "repo");
	struct word remote = arguments.operands.len ? arguments.operands.at[0]
			     : repository           ? repository->value
						    : (struct word){ "(default remote)", true };
	bool forces = flag_among(&arguments, "@force");
	remote.text = without_user(evaluation->arena, remote.text);
	remote.unknown |= call->setting.git_redirected;
	for (size_t i = 1; i < arguments.operands.len; i++)
		forces |= is_among(arguments.operands.at[i].text, "+* :*");
	if (pushes_only_to_services(evaluation->policy))
		leave_to_broker(evaluation);
	else
		add_builtin(evaluation, CAPABILITY_EXTERNAL_WRITE, remote, "git push");
	if (forces)
		add_builtin(evaluation, CAPABILITY_DESTRUCTIVE, remote,
			    "a git push that forces or deletes");
}

/* Whether it discards uncommitted work, or makes a commit unreachable. */
static bool discards(struct arena *arena, const word_list *words)
{
	static const struct {
		const char *verbs, *spec, *operands;
	} rules[] = {
		{ "reset", "@bad|hard" },
		{ "branch", "@bad|D|M d|delete f|force" },
		{ "checkout switch", "@bad|f|force|discard-changes b|B|c|C=", "." },
		{ "restore", "S|staged W|worktree s|source=", "." },
		{ "stash", "m|message=", "drop clear" },
		{ "reflog", "", "expire delete" },
		{ "update-ref", "@bad|d" },
		{ "gc", "@bad|prune?" },
		{ "worktree", "f|force" },
	};
	const char *verb = words->at[0].text;
	if (text_equal(verb, "clean")) {
		struct arguments clean = read_options(
			arena, words, "n|dry-run no-dry-run e|exclude= h|help", OPTIONS_ANYWHERE);
		return !flag_among(&clean, "n h") || flag_among(&clean, "no-dry-run");
	}
	array_each(rule, rules) {
		if (!is_among(verb, rule->verbs))
			continue;
		struct arguments arguments =
			read_options(arena, words, rule->spec, OPTIONS_ANYWHERE);
		if (flag_among(&arguments, "S") && !flag_among(&arguments, "W"))
			return false;
		return flag_among(&arguments, "@bad") ||
		       has_word(&arguments.operands, rule->operands) ||
		       (flag_among(&arguments, "f") &&
			(flag_among(&arguments, "d") || has_word(&arguments.operands, "remove")));
	}
	return is_among(verb, "filter-branch filter-repo prune");
}

bool classify_git(struct evaluation *evaluation, const struct call *call)
{
	if (!called(call, "git") || call->words.len < 2)
		return false;
	word_list words = words_from(&call->words, 1);
	const char *verb = words.at[0].text,
		   *rule = arena_printf(evaluation->arena, "git %s", verb);
	if (is_among(verb, "push send-pack http-push"))
		classify_push(evaluation, call, &words);
	else if (is_among(verb, "send-email imap-send") ||
		 (is_among(verb, "lfs subtree svn p4") && has_word(&words, "push dcommit submit")))
		add_builtin(evaluation, CAPABILITY_EXTERNAL_WRITE, (struct word){ rule }, rule);
	else if (discards(evaluation->arena, &words))
		add_builtin(evaluation, CAPABILITY_DESTRUCTIVE,
			    path_target(evaluation, &call->setting, (struct word){ "." }), rule);
	return is_among(verb, "push reset clean branch checkout switch restore stash reflog");
}
