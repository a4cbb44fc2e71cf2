/* Starts one program in fresh namespaces, behind a view, cgroups, Landlock and seccomp. */
#pragma once

#include "confine/cgroup.h"
#include "confine/identity.h"
#include "confine/restrict.h"
#include "wire/message.h"

struct jail {
	struct identity identity;
	struct view *view;
	const struct cgroups *cgroups;
	/* Where there is no cgroup for them. 0 sets none. */
	uint64_t process_rlimit, processor_count;
	int landlock; /* version, or 0 */
	enum power power;
	const struct sock_fprog *filter;
	const char *name;
	int program;
	string_list arguments;
	int passed_fd; /* becomes CHANNEL_FD, between /dev/null and the sockets of struct netns */
	int extra[MOST_EXTRA_FDS]; /* follow those sockets, from FIRST_EXTRA_FD */
	int extra_count;
	/* For a program that is not cordon's: it gets this as stdout and stderr, and no sockets. */
	const int *output;
};

struct jailed {
	pid_t pid;
	int pidfd;
	int report;   /* until jail_await */
	int contents; /* until jail_furnish */
};
#define NOT_JAILED ((struct jailed){ .pidfd = -1, .report = -1, .contents = -1 })

/*
 * Starts to build it, from all but what struct contents has. Call this while the process has one
 * thread. The jail dies when that thread does.
 */
int jail_begin(const struct jail *jail, struct jailed *jailed, struct error *err);
/* Hands over the rest. Until then the program does not start. */
int jail_furnish(const struct jail *jail, struct jailed *jailed, struct error *err);
/* Both at once. */
int jail_start(const struct jail *jail, struct jailed *jailed, struct error *err);
/* Waits until the program runs, or a step of the set-up has failed. It can be repeated. */
int jail_await(struct jailed *jailed, struct error *err);
/* Kills all that is in the jail, and waits until it is gone. Returns the program's wait status. */
int jail_end(struct jailed *jailed);
