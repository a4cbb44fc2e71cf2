/* A Compose file as typed structs. Reading one touches no file and no environment by itself. */
#pragma once

#include "base/units.h"
#include "policy/peers.h"

enum {
	COMPOSE_MAX_BYTES = 1 << 20, /* of each file */
	COMPOSE_MAX_FILES = 64,      /* with those that it includes, and files of variables */
	COMPOSE_MAX_SERVICES = 32,
	COMPOSE_MAX_ITEMS = 1024,   /* of a list or a mapping, and the variables of a service */
	COMPOSE_MAX_TEXT = 8 << 20, /* all values together, with their variables filled in */
	COMPOSE_MAX_FINDINGS = 256,
	COMPOSE_MAX_NESTING = 16 /* of ${A:-${B}} */
};

/* Something that is refused, or that will not be as it is under Docker. */
struct finding {
	const struct node *place;
	const char *service; /* or NULL */
	const char *key, *text;
};
typedef VEC(struct finding) finding_list;

/* An empty list that is stated differs from none: it clears what the image says. */
struct stated_words {
	bool is_stated;
	string_list words;
};

struct build {
	const struct node *place;         /* NULL for a service that is not built */
	const char *context, *dockerfile; /* absolute */
	const char *target;               /* or NULL */
	variable_list arguments;
};

/* As in an image's configuration. Times are milliseconds, and 0 is unstated. */
struct health {
	string_list test; /* starts with NONE, CMD or CMD-SHELL */
	uint64_t interval, timeout, start_period, retries;
};

struct dependency {
	const struct node *place;
	const char *name;
	const char *alias; /* of a link, or NULL */
	bool is_optional, awaits_end;
};

struct bind {
	const struct node *place;
	const char *path, *at;
	bool is_read_only;
};

/* A volume or a tmpfs. */
struct volume {
	const struct node *place;
	const char *name; /* NULL if no other service could name it */
	const char *at;
};

struct extra_host {
	const struct node *place;
	const char *name, *address;
};

struct wish {
	const struct node *place; /* NULL if unstated */
	const char *key;
	uint64_t value;
};

struct compose_service {
	const struct node *place;
	const char *name;
	const char *image; /* or NULL */
	struct build build;
	struct stated_words entrypoint, command;
	variable_list env; /* every one has a value */
	const char *user, *cwd, *hostname;
	string_list aliases, networks;
	struct health health;
	VEC(struct dependency) dependencies;
	VEC(struct bind) binds;
	VEC(struct volume) volumes;
	VEC(struct extra_host) extra_hosts;
	struct wish memory, cpus, pids, shared_memory; /* in the units of struct limits */
	bool has_network_mode;
	bool is_offline; /* none of its networks leads outside */
	bool is_default, runs_once;
};

struct project {
	const char *name;                     /* of the file, as it was given */
	VEC(struct compose_service) services; /* those that the profiles enable */
	string_list disabled;
	string_list files; /* all that were read for it */
	finding_list refusals, notices;
	size_t unlisted; /* refusals beyond COMPOSE_MAX_FINDINGS */
};

struct compose_input {
	const char *name, *path; /* as it was given, and absolute */
	variable_list variables; /* they win over those of .env */
	const char *granted;     /* a folder from which files may be included too, or NULL */
	/* Appends a file's bytes. Leaves ENOENT in err->code for one that is absent. */
	int (*read)(void *user, const char *path, struct buf *out, struct error *err);
	void *user;
};

/* A Dockerfile gives one service. Whatever is wrong becomes a refusal. */
void project_read(struct arena *arena, const struct compose_input *input, struct project *project);

/* Whether the path lies in the file's own folder, or in the granted one. */
bool project_may_use(struct arena *arena, const struct compose_input *input, const char *path);

/* model.c */
void project_refuse(struct arena *arena, struct project *project, struct finding finding);
void project_announce(struct arena *arena, struct project *project, struct finding finding);
/* FILE:LINE:COLUMN: KEY: TEXT */
const char *finding_line(struct arena *arena, const struct finding *finding);
struct compose_service *project_service(const struct project *project, const char *name);
/* The service that is the sandbox. name may be NULL. */
const struct compose_service *project_choose(struct arena *arena, const struct project *project,
					     const char *name, struct error *err);
/* The service whose build gives this one its image, or NULL if that is pulled. */
const struct compose_service *project_builder(const struct project *project,
					      const struct compose_service *service);
