/* Examines this host, and leaves it as it was. A failure means that it could not be told. */
#pragma once

#include "policy/policy.h"
#include "programs/doctor/findings.h"

struct trial {
	const char *runtime;
	enum tier tier;
	const char *kernel;         /* the release seen inside, or NULL */
	const char *cause, *remedy; /* NULL when it works */
	bool is_optional;           /* no trust leads to it by default */
};
typedef VEC(struct trial) trial_list;

/* trial.c: one for each runtime, an engine's included. One that has a cause cannot be run. */
trial_list trials_plan(struct arena *arena);
/* Starts a sandbox on the trial's runtime, and fills in the rest. */
int trial_run(struct trial *trial, struct findings *findings, struct error *err);

/* writable.c: whether another user could change the file, or a step on the way to it. */
void examine_writers(struct findings *findings, const char *check, const char *path);
void examine_programs(struct findings *findings);
/* What it prints for that one word. "" if it fails, or if another user could have changed it. */
char *ask_program(struct findings *findings, const char *path, const char *word);

/* machine.c */
void examine_crashes(struct findings *findings);
/* These two only warn. kind is a runtime's name, or that of one of Kata's hypervisors. */
void examine_vm_host(struct findings *findings);
void examine_vmm(struct findings *findings, const char *kind, const char *program);

/* kata.c. Returns whether the trial's runtime is Kata, or may be. */
bool examine_kata(struct findings *findings, const struct trial *trial);

/* state.c: stored images, leftovers and free space. */
int examine_state(struct findings *findings, struct error *err);

/* prompt.c. report is what `doctor --json` prints. */
void print_prompt(struct arena *arena, json_t *report);
