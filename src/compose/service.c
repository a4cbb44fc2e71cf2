/* The table of a service's keys, and those that say what runs and as whom. */
#include "base/account.h"
#include "base/text.h"
#include "compose/reader.h"
#include "compose/spelling.h"

#define GRANTS_NOTHING ", and a Compose file can grant nothing"
#define NO_DEVICES "a sandbox gets no device of the host" GRANTS_NOTHING
#define OWN_NAMESPACES "each sandbox has namespaces of its own, and shares none"
#define OWN_RESOLVER "cordon answers a sandbox's look-ups itself"
#define NO_SHARES "it is not applied; only limits on memory, processors and processes are"
#define NO_TERMINAL "the service's own command gets no terminal and no input"

static void read_image(struct reader *reader, const struct node *node)
{
	reader->service->image = word_of(reader, node);
}

static struct stated_words words_of(struct reader *reader, const struct node *node)
{
	struct stated_words stated = { .is_stated = true };
	const char *line = node->kind == NODE_TEXT ? text_of(reader, node) : NULL;
	struct error err;
	if (node->kind != NODE_TEXT)
		stated.words = texts_of(reader, node);
	else if (line && compose_split(reader->arena, line, &stated.words, &err) < 0)
		refuse(reader, node, "%s", err.text);
	if (stated.words.len > COMPOSE_MAX_ITEMS)
		refuse(reader, node, "it may have at most %d words", COMPOSE_MAX_ITEMS);
	return stated;
}

static void read_entrypoint(struct reader *reader, const struct node *node)
{
	reader->service->entrypoint = words_of(reader, node);
}

static void read_command(struct reader *reader, const struct node *node)
{
	reader->service->command = words_of(reader, node);
}

static void read_env_file(struct reader *reader, const struct node *node)
{
	static const struct field fields[] = {
		{ "path" },
		{ "required" },
		{ "format", .refusal = "only the usual format of such files is read" },
		{ 0 }
	};
	const struct node *required = node_get(node, "required");
	const char *path = word_of(reader, node->kind == NODE_MAP ? node_get(node, "path") : node);
	if (node->kind == NODE_MAP)
		read_fields(reader, node, fields);
	if (!path)
		refuse(reader, node, "it names no file");
	load_variables(reader, node, host_path_of(reader, node, path),
		       required && !flag_of(reader, required), &reader->service->env);
}

static void read_env_files(struct reader *reader, const struct node *node)
{
	read_each(reader, node, read_env_file);
}

static void read_environment(struct reader *reader, const struct node *node)
{
	read_variables(reader, node, &reader->service->env);
}

static void read_user(struct reader *reader, const struct node *node)
{
	const char *user = reader->service->user = word_of(reader, node);
	if (user && !is_user_name(user))
		refuse(reader, node, "a user is " USER_NAME_RULE);
	else if (user && (text_equal(user, SANDBOX_USER) || text_equal(user, IMAGE_USER)))
		refuse(reader, node,
		       "'%s' means something else to cordon; write %s:GROUP, or a number", user,
		       user);
}

static void read_working_dir(struct reader *reader, const struct node *node)
{
	reader->service->cwd = inside_path_of(reader, node, word_of(reader, node));
}

static void read_default(struct reader *reader, const struct node *node)
{
	reader->service->is_default = flag_of(reader, node);
}

static void read_added_capability(struct reader *reader, const struct node *node)
{
	static const char *const usual[] = { "AUDIT_WRITE",      "CHOWN",     "DAC_OVERRIDE",
					     "FOWNER",           "FSETID",    "KILL",
					     "NET_BIND_SERVICE", "MKNOD",     "NET_RAW",
					     "SETFCAP",          "SETGID",    "SETPCAP",
					     "SETUID",           "SYS_CHROOT" };
	const char *name = word_of(reader, node);
	if (name && !strncasecmp(name, "CAP_", 4))
		name += 4;
	if (name && !array_any(known, usual, !strcasecmp(*known, name)))
		refuse(reader, node, "%s is beyond a container's usual capabilities" GRANTS_NOTHING,
		       name);
}

static void read_cap_add(struct reader *reader, const struct node *node)
{
	read_each(reader, node, read_added_capability);
}

static void read_security_option(struct reader *reader, const struct node *node)
{
	const char *option = word_of(reader, node);
	if (option && text_starts(option, "no-new-privileges"))
		announce(reader, node, "%s is not applied within the sandbox", option);
	else if (option)
		refuse(reader, node, "%s would change the boundary" GRANTS_NOTHING, option);
}

static void read_security_opt(struct reader *reader, const struct node *node)
{
	read_each(reader, node, read_security_option);
}

static const struct field service_fields[] = {
	{ "image", read_image },
	{ "build", read_build },
	{ "platform", .refusal = "only images for this machine's processor run",
	  .harmless = COMPOSE_PLATFORMS },
	{ "entrypoint", read_entrypoint },
	{ "command", read_command },
	{ "env_file", read_env_files }, /* before environment, which wins */
	{ "environment", read_environment },
	{ "user", read_user },
	{ "working_dir", read_working_dir },
	{ "depends_on", read_depends_on },
	{ "links", read_links },
	{ "healthcheck", read_healthcheck },
	{ "networks", read_networks }, /* before network_mode, which excludes it */
	{ "network_mode", read_network_mode },
	{ "container_name", read_container_name },
	{ "hostname", read_hostname },
	{ "extra_hosts", read_extra_hosts },
	{ "volumes", read_volumes },
	{ "tmpfs", read_tmpfs },
	{ "mem_limit", read_memory },
	{ "cpus", read_cpus },
	{ "cpu_count", read_cpus },
	{ "pids_limit", read_pids },
	{ "shm_size", read_shared_memory },
	{ "deploy", read_deploy },
	{ "cap_add", read_cap_add },
	{ "security_opt", read_security_opt },
	{ "x-default", read_default },
	{ "profiles" }, /* read before the service is */

	{ "annotations" },
	{ "attach" },
	{ "develop" },
	{ "expose" },
	{ "init" },
	{ "labels" },
	{ "logging" },

	{ "ports", .notice = "nothing is published on the host; the other services reach every "
			     "port, and network.publish leads to the sandbox's" },
	{ "restart", .notice = "a service that ends is not started again", .harmless = "no false" },
	{ "pull_policy",
	  .notice = "an image is pulled only by `image prepare`, if it is not stored",
	  .harmless = "missing if_not_present build" },
	{ "tty", .notice = NO_TERMINAL, .harmless = "false" },
	{ "stdin_open", .notice = NO_TERMINAL, .harmless = "false" },
	{ "stop_grace_period", .notice = "every service has the same short time to end" },
	{ "stop_signal", .notice = "a service is ended with SIGTERM", .harmless = "SIGTERM TERM" },
	{ "read_only", .notice = "the root is writable, and is thrown away at the end",
	  .harmless = "false" },
	{ "cap_drop", .notice = "root keeps its usual capabilities within the sandbox" },
	{ "ulimits", .notice = NO_SHARES },
	{ "mem_reservation", .notice = NO_SHARES },
	{ "mem_swappiness", .notice = NO_SHARES },
	{ "memswap_limit", .notice = "the limit on memory counts swap too" },
	{ "cpu_shares", .notice = NO_SHARES },
	{ "cpu_period", .notice = NO_SHARES },
	{ "cpu_quota", .notice = NO_SHARES },
	{ "cpuset", .notice = NO_SHARES },
	{ "blkio_config", .notice = NO_SHARES },
	{ "oom_score_adj", .notice = NO_SHARES },
	{ "storage_opt", .notice = "limits.disk bounds the root" },
	{ "runtime", .notice = "the policy chooses the runtime", .harmless = "runc" },

	{ "privileged", .refusal = "it would remove the boundary" GRANTS_NOTHING,
	  .harmless = "false" },
	{ "devices", .refusal = NO_DEVICES },
	{ "device_cgroup_rules", .refusal = NO_DEVICES },
	{ "gpus", .refusal = NO_DEVICES },
	{ "use_api_socket", .refusal = "no socket of the host goes into a sandbox",
	  .harmless = "false" },
	{ "pid", .refusal = OWN_NAMESPACES },
	{ "ipc", .refusal = OWN_NAMESPACES, .harmless = "private shareable" },
	{ "uts", .refusal = OWN_NAMESPACES },
	{ "userns_mode", .refusal = OWN_NAMESPACES },
	{ "cgroup", .refusal = OWN_NAMESPACES, .harmless = "private" },
	{ "cgroup_parent", .refusal = OWN_NAMESPACES },
	{ "oom_kill_disable", .refusal = "it would lift a limit" GRANTS_NOTHING,
	  .harmless = "false" },
	{ "sysctls", .refusal = "a sandbox's kernel settings cannot be changed" },
	{ "dns", .refusal = OWN_RESOLVER },
	{ "dns_opt", .refusal = OWN_RESOLVER },
	{ "dns_search", .refusal = OWN_RESOLVER },
	{ "domainname", .refusal = "give the whole name as `hostname`" },
	{ "mac_address", .refusal = "a sandbox has no network device" },
	{ "external_links", .refusal = "a service reaches only those of its own file" },
	{ "volumes_from", .refusal = "two sandboxes cannot share a folder" },
	{ "group_add", .refusal = "a user has the groups that the image gives it" },
	{ "secrets", .refusal = "they are not supported; bind the file, or set a variable" },
	{ "configs", .refusal = "they are not supported; bind the file, or set a variable" },
	{ "extends", .refusal = "it is not supported; use an anchor and `<<`" },
	{ "scale", .refusal = "each service runs once", .harmless = "1" },
	{ "post_start", .refusal = "hooks are not supported; make it part of the command" },
	{ "pre_stop", .refusal = "hooks are not supported; make it part of the command" },
	{ 0 }
};

void read_service(struct reader *reader, const struct node *node)
{
	struct compose_service *service = reader->service;
	read_fields(reader, node, service_fields);
	if (!service->image && !service->build.place)
		refuse(reader, service->place, "the service %s has neither an image nor a build",
		       service->name);
	if (!service->networks.len && !service->has_network_mode)
		vec_push(reader->arena, &service->networks, DEFAULT_NETWORK);
}
