/* What the parts of the reader share. None of them stops at a fault: it is noted as a refusal. */
#pragma once

#include "compose/variables.h"

#ifdef __aarch64__
#define COMPOSE_PLATFORMS "linux linux/arm64 linux/arm64/v8 linux/aarch64 arm64"
#else
#define COMPOSE_PLATFORMS "linux linux/amd64 linux/x86_64 amd64"
#endif

/* A network or a volume of the file's top level. */
struct declared {
	const char *name;
	bool is_internal;
};
typedef VEC(struct declared) declared_list;

struct reader {
	struct arena *arena;
	const struct compose_input *input;
	struct project *project;
	declared_list networks, volumes;
	size_t files, room;
	string_list included;
	bool lacks_file;   /* so what seems to be missing may be in it */
	string_list unset; /* the variables that have been announced as such */
	/* Where it is. */
	const char *folder;
	variable_list variables;
	struct compose_service *service; /* or NULL */
	const char *key;                 /* dotted, from the service or the top */
};

typedef void field_reader(struct reader *reader, const struct node *node);

/* A key of a mapping. With only a name, it has no effect, since the result is the same. */
struct field {
	const char *name;
	field_reader *read;
	const char *refusal, *notice;
	const char *harmless; /* the values, between spaces, that get neither */
};

void refuse(struct reader *reader, const struct node *place, const char *format, ...)
	PRINTF_LIKE(3, 4);
void announce(struct reader *reader, const struct node *place, const char *format, ...)
	PRINTF_LIKE(3, 4);

/* Whether the node is of this kind and within the limits. Nothing at all is not refused. */
bool is_kind(struct reader *reader, const struct node *node, enum node_kind kind);
/* fields ends in one with no name. They are read in its order, and not in the file's. */
void read_fields(struct reader *reader, const struct node *map, const struct field *fields);
/* Each item of a list, or a single value. */
void read_each(struct reader *reader, const struct node *node, field_reader *read);

/* With its variables filled in. NULL for nothing, and after a refusal. */
const char *text_of(struct reader *reader, const struct node *node);
/* The same, where a blank is nothing too. */
const char *word_of(struct reader *reader, const struct node *node);
string_list texts_of(struct reader *reader, const struct node *node);
bool flag_of(struct reader *reader, const struct node *node);
/* A list of NAME=VALUE, or a mapping. A bare name takes the variable's value, if it has one. */
void read_variables(struct reader *reader, const struct node *node, variable_list *out);
/* Absolute, from the folder of the file. NULL after a refusal. */
const char *host_path_of(struct reader *reader, const struct node *place, const char *text);
const char *inside_path_of(struct reader *reader, const struct node *place, const char *text);

/* place may be NULL. False for a file that is refused, or that is optional and absent. */
bool load_file(struct reader *reader, const struct node *place, const char *path, bool is_optional,
	       struct buf *out);
void load_variables(struct reader *reader, const struct node *place, const char *path,
		    bool is_optional, variable_list *out);

/* service.c, and the keys that have a file to themselves. */
field_reader read_service;
field_reader read_build;                                         /* build.c */
field_reader read_volumes, read_tmpfs, read_declared_volumes;    /* volumes.c */
field_reader read_networks, read_network_mode, read_extra_hosts, /* networks.c */
	read_container_name, read_hostname, read_declared_networks;
field_reader read_memory, read_cpus, read_pids, read_shared_memory, /* resources.c */
	read_deploy;
field_reader read_depends_on, read_links, read_healthcheck; /* order.c */
bool is_host_name(struct reader *reader, const struct node *place, const char *name);

/* relations.c: what can be known only once every service has been read. */
void check_relations(struct reader *reader);
