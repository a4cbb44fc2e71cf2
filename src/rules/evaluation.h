/* What the parts of evaluate_command share while they go through one request. */
#pragma once

#include "policy/decide.h"
#include "rules/evaluate.h"

/* A request that goes past one of these is denied, so that padding cannot hide a command. */
enum {
	MAX_NESTING = 16,
	MAX_CALLS = 2048,
	MAX_REQUIRED = 1024,
	MAX_LINE_BYTES = 4 << 20,
	MAX_FILE_LOOKUPS = 100000
};
#define MAX_SCRIPT_BYTES (256 * MIB)
#define DEFAULT_SEARCH_PATH "/bin:/usr/bin" /* execvp's, without PATH */
#define SYSTEM_SEARCH_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

struct evaluation {
	struct arena *arena;
	const struct policy *policy;
	const struct inside *inside;
	const struct command_line *request;
	struct decision decision;
	const char *home;
	bool builtin; /* the built-in rules apply */
	bool gave_up;
	bool makes_links; /* so a path may lead elsewhere by the time it is used */
	VEC(struct required_capability) spared; /* since their targets are in the scratch space */
	size_t calls, lookups, line_bytes;
	int64_t parsing_ms;         /* spent waiting for cordon-parser */
	const char **rule_programs; /* for each rule, its resolved program once that was needed */
	struct path_rules secrets;  /* compiled on first use */
};

struct found_program {
	const char *path;  /* as found; NULL when it was not */
	const char *real;  /* with links followed */
	string_list names; /* as it was called, then along its links */
	bool changeable;
};

/* What a command inherits from the one that starts it. */
struct setting {
	const char *cwd, *search_path;
	bool cwd_is_guess;
	bool repeats;        /* it runs an unknown number of times */
	bool is_supplied;    /* find or xargs supplies its arguments */
	bool git_redirected; /* a remote's name may stand for another place */
	size_t depth;
};

/* One command: the request's own, or one that a wrapper or a shell would start. */
struct call {
	word_list words, written; /* they differ by git's own options */
	struct setting setting;
	bool is_module; /* only a name, as after `python -m` */
	struct found_program program;
	bool is_named;   /* some rule of the operator's matched */
	bool is_settled; /* one matched exactly, so no built-in rule or default applies */
};

/* How much of what a program does was found in its arguments. */
enum sight {
	SIGHT_NONE,
	SIGHT_PART,
	SIGHT_WHOLE /* it only starts commands, which have been checked */
};

/* evaluate.c */
void check_command(struct evaluation *evaluation, word_list words, struct setting setting);
/* For a program that is known only by name. Rules can restrict it, and no default applies. */
void check_module(struct evaluation *evaluation, word_list words, struct setting setting);

/* evaluation.c */
void add_required(struct evaluation *evaluation, struct required_capability required);
/* Whether all at and below the path ends with the sandbox anyway. */
bool is_scratch(const struct evaluation *evaluation, struct word target);
void add_builtin(struct evaluation *evaluation, const char *capability, struct word target,
		 const char *rule);
/* Applies commands.default. */
void add_default(struct evaluation *evaluation, const char *target, const char *cause);
/* For what can run commands that cordon cannot see. */
void add_opaque(struct evaluation *evaluation, const char *target, const char *cause);
/* The same, with the call's program for the target. */
void add_opaque_call(struct evaluation *evaluation, const struct call *call, const char *cause);
/* The same, unless one of the operator's rules matched the call exactly. */
void add_unseen(struct evaluation *evaluation, const struct call *call, const char *cause);
/* Notes a file that would be run, if the sandbox can change it. Returns whether it exists. */
bool add_script(struct evaluation *evaluation, const struct setting *setting, const char *path,
		bool even_if_missing);
/* Each denies the request and ends its evaluation. give_up is for a limit that was passed. */
void deny_request(struct evaluation *evaluation, const char *why);
void give_up(struct evaluation *evaluation, const char *what, int limit);
struct destination follow(struct evaluation *evaluation, const char *cwd, const char *path);
struct word path_target(struct evaluation *evaluation, const struct setting *setting,
			struct word path);
void change_folder(struct evaluation *evaluation, struct setting *setting, struct word folder);

/* scratch.c */
void note_moves_and_links(struct evaluation *evaluation, const struct call *call);
/* Once all commands are known, since a loop runs them in any order. */
void reconsider_spared(struct evaluation *evaluation);

/* program.c */
struct found_program find_program(struct evaluation *evaluation, const struct setting *setting,
				  const char *name);
/* The first of the program's names that is in the list, or NULL. */
const char *called(const struct call *call, const char *list);
bool is_script(struct evaluation *evaluation, const struct found_program *program);

/* rules.c */
void apply_rules(struct evaluation *evaluation, struct call *call);

/* fingerprint.c */
void refuse_unreadable_scripts(struct evaluation *evaluation);

/* sensitive.c */
void check_read(struct evaluation *evaluation, const struct setting *setting, struct word path);

/* Each of these checks the commands that the call would start. */
enum sight see_through_wrapper(struct evaluation *evaluation, const struct call *call);
enum sight see_through_shell(struct evaluation *evaluation, const struct call *call);
enum sight see_interpreter(struct evaluation *evaluation, const struct call *call);
void see_through_git(struct evaluation *evaluation, const struct call *call);
void check_line(struct evaluation *evaluation, const struct call *shell, const char *text,
		struct setting setting);

/* Leaves the subcommand as the second word. */
void strip_git_options(struct evaluation *evaluation, struct call *call);
/* For NAME=VALUE. */
void check_variable(struct evaluation *evaluation, struct setting *setting, struct word assignment);
