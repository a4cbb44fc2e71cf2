#include "rules/evaluation.h"

#include "base/path.h"
#include "base/text.h"

void give_up(struct hearing *hearing, const char *what, int limit)
{
	if (hearing->gave_up)
		return;
	hearing->gave_up = true;
	ruling_add(hearing->arena, &hearing->ruling,
		   (struct demand){
			   CAPABILITY_COMMAND, hearing->request->argv.at[0],
			   .verdict = VERDICT_DENY,
			   .why = arena_printf(hearing->arena,
					       "a request may have at most %d %s; split it up",
					       limit, what) });
}

void add_demand(struct hearing *hearing, struct demand demand)
{
	/* Nothing counts these, so a second one would only be noise. */
	bool is_plain = text_equal(demand.capability, CAPABILITY_COMMAND) ||
			text_equal(demand.capability, CAPABILITY_OPAQUE);
	vec_each(earlier, &hearing->ruling.demands)
		if (is_plain && !demand.has_amount && earlier->verdict == demand.verdict &&
		    text_equal(earlier->capability, demand.capability) &&
		    text_equal(earlier->target, demand.target))
			return;
	if (hearing->ruling.demands.len >= MAX_DEMANDS)
		give_up(hearing, "targets", MAX_DEMANDS);
	else
		ruling_add(hearing->arena, &hearing->ruling, demand);
}

void add_builtin(struct hearing *hearing, const char *capability, struct word target,
		 const char *rule)
{
	if (hearing->builtin && !hearing->gave_up)
		add_demand(hearing,
			   demand_of(hearing->arena, hearing->policy, capability, target, NULL,
				     arena_printf(hearing->arena,
						  "the built-in rule for %s matches", rule)));
}

void add_opaque(struct hearing *hearing, const char *target, const char *cause)
{
	if (hearing->gave_up)
		return;
	if (hearing->request->is_gateway)
		add_demand(hearing, demand_of(hearing->arena, hearing->policy, CAPABILITY_OPAQUE,
					      (struct word){ target }, NULL, cause));
	else
		hear_default(hearing, target, cause);
}

struct destination follow(struct hearing *hearing, const char *cwd, const char *path)
{
	if (hearing->lookups > MAX_FILE_LOOKUPS) {
		give_up(hearing, "files to look up", MAX_FILE_LOOKUPS);
		return (struct destination){ .changeable = true };
	}
	struct destination end = inside_follow(hearing->arena, hearing->inside, cwd, path);
	/* Long paths count for more, which also bounds the memory that they take. */
	hearing->lookups += (end.lookups + 1) * (1 + (strlen(cwd) + strlen(path)) / 256);
	return end;
}

bool add_script(struct hearing *hearing, const struct setting *setting, const char *path,
		bool even_if_missing)
{
	const char *folders[] = { setting->cwd, hearing->request->cwd };
	bool exists = false;
	for (size_t i = 0; i <= setting->cwd_is_guess; i++) {
		struct destination end = follow(hearing, folders[i], path);
		bool is_file = end.st.st_mode && !S_ISDIR(end.st.st_mode);
		const char *whole =
			path_join(hearing->arena, path[0] == '/' ? "" : folders[i],
				  path + (text_starts(path, "./") && path[2] != '/' ? 2 : 0));
		if (hearing->ruling.scripts.len >= MAX_DEMANDS)
			give_up(hearing, "scripts", MAX_DEMANDS);
		else if (end.changeable && (is_file || even_if_missing))
			list_add_once(hearing->arena, &hearing->ruling.scripts, whole);
		exists |= is_file;
	}
	return exists;
}

struct word path_target(struct hearing *hearing, const struct setting *setting, struct word path)
{
	if (path.unknown || (setting->cwd_is_guess && path.text[0] != '/'))
		return (struct word){ path.text, true };
	const char *real = follow(hearing, setting->cwd, path.text).path;
	return (struct word){ real ? real : path.text, !real };
}

void change_folder(struct hearing *hearing, struct setting *setting, struct word folder)
{
	const char *real = folder.unknown ? NULL : follow(hearing, setting->cwd, folder.text).path;
	setting->cwd_is_guess = !real || (setting->cwd_is_guess && folder.text[0] != '/');
	if (real)
		setting->cwd = real;
}
