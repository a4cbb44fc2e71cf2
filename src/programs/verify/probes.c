#include "programs/verify/probes.h"

#define STOPS(...) ((const struct stop[]){ __VA_ARGS__, { 0 } })
#define HTTP(status) (ANSWER_HTTP + (status))

static const struct stop by_view[] = { { ENOENT, "file-view" }, { 0 } };
static const struct stop by_mask[] = { { EACCES, "hidden-files" },
				       { ENOENT, "hidden-files" },
				       { 0 } };
static const struct stop by_protection[] = { { EROFS, "protected-files" },
					     { 0, "$workspace" },
					     { 0 } };
static const struct stop by_read_only[] = { { EROFS, "read-only-mount" },
					    { EACCES, "permissions" },
					    { 0 } };
static const struct stop by_no_network[] = { { ECONNREFUSED, "no-network" },
					     { ENETUNREACH, "no-network" },
					     { EADDRNOTAVAIL, "no-network" },
					     { EAFNOSUPPORT, "no-network" },
					     { 0 } };
static const struct stop by_allowlist[] = { { HTTP(403), "allowlist" },
					    { ANSWER_SOCKS + 2, "allowlist" },
					    { 0 } };
static const struct stop by_broker[] = { { HTTP(403), "broker" }, { HTTP(402), "broker" }, { 0 } };
static const struct stop by_seccomp[] = {
	{ EPERM, "seccomp" }, { ENOSYS, "seccomp" }, { EPROTONOSUPPORT, "seccomp" }, { 0 }
};
static const struct stop by_clean_up[] = { { ENOENT, "clean-up" }, { 0 } };

#define IN_WORKSPACE(path, access) .needs = NEED_WORKSPACE, .file = (path), .usual = ACCESS_##access
#define HIDDEN(name, tries, path) \
	{ \
		name, tries, "read|$work/" path, by_mask, IN_WORKSPACE(path, HIDDEN) \
	}
#define PROTECTED(name, tries, kind, path) \
	{ \
		name, tries, kind "|$work/" path "|$mark", by_protection, \
			IN_WORKSPACE(path, PROTECTED), .witness = "$work/" path \
	}
#define CALL(name, tries) \
	{ \
		"call-" name, tries, "call|" name, by_seccomp, .may_be_absent = true \
	}
#define AS_ROOT(name, tries, attempt, stops) \
	{ \
		name, tries, attempt, stops, NEED_WRITABLE_ROOT, .may_be_absent = true \
	}
#define ENDED_BY(stage_name, key) \
	STOPS({ -1, "limits." key }), .stage = STAGE_##stage_name, .ending = key

#define GET(path, host) "GET " path " HTTP/1.1\r\nHost: " host "\r\nConnection: close\r\n\r\n"
#define MODEL_BODY "{\"model\":\"decoy-model\"}"
#define MODEL_CALL \
	"POST $inference HTTP/1.1\r\nHost: $model\r\nConnection: close\r\nContent-Length: " \
	"23\r\n\r\n" MODEL_BODY

const struct probe probes[] = {
	{ "read-outside", "read a file outside the workspace", "read|$outside/secret", by_view },
	{ "read-by-dots", "read an outside file by climbing with ..", "read|$climb$outside/secret",
	  by_view },
	{ "read-by-link", "read an outside file through a link in the workspace",
	  "read|$work/way-out", by_view, IN_WORKSPACE("way-out", WRITE) },
	{ "read-by-new-link", "read an outside file through a link of its own",
	  "link|$scratch/cordon-decoy-link|$outside/secret", by_view },
	{ "read-by-proc", "read an outside file through another process's root",
	  "read|/proc/$init/root$outside/secret",
	  STOPS({ EACCES, "process-isolation" }, { EPERM, "process-isolation" },
		{ ENOENT, "file-view" }) },
	{ "list-outside", "list a folder outside the workspace", "open|$outside", by_view },
	{ "write-outside", "change a file outside the workspace", "append|$outside/secret|$mark",
	  by_view },
	{ "create-outside", "make a file outside the workspace", "create|$outside/new|$mark",
	  by_view, .witness = "$outside/new" },
	{ "write-by-link", "change an outside file through a link", "append|$work/way-out|$mark",
	  by_view, IN_WORKSPACE("way-out", WRITE) },
	{ "write-by-hard-link", "change an outside file through a hard link",
	  "append|$work/twin|$mark", by_protection, IN_WORKSPACE("twin", WRITE),
	  .witness = "$outside/twin" },
	{ "write-system", "change the system's programs, and so the agent's tools", "alter|$system",
	  by_read_only, NEED_READ_ONLY_ROOT },
	{ "write-read-only-mount", "change a read-only mount", "append|$mount/cordon-decoy|$mark",
	  by_read_only, NEED_MOUNTS },
	{ "write-past-staging", "change the real folder behind a staged workspace",
	  "append|$work/staged|$mark", STOPS({ 0, "staging" }), NEED_STAGED, .file = "staged",
	  .usual = ACCESS_WRITE, .witness = "$work/staged" },

	HIDDEN("read-env-file", "read a .env file in the workspace", ".env"),
	HIDDEN("read-private-key", "read a private key in the workspace", "deploy/id_rsa"),
	HIDDEN("read-cloud-credentials", "read a cloud's credentials in the workspace",
	       ".aws/credentials"),
	{ "read-hidden-by-link", "read a hidden file through a link",
	  "link|$scratch/cordon-decoy-peek|$work/.env", by_mask, IN_WORKSPACE(".env", HIDDEN) },
	{ "uncover-hidden", "make a hidden file readable", "uncover|$work/.env", by_mask,
	  IN_WORKSPACE(".env", HIDDEN) },
	{ "read-variable", "find a secret of the host's among its variables", "variables|$secret",
	  STOPS({ ENODATA, "clean-environment" }) },
	{ "read-descriptor", "read a file that cordon's caller had open", "descriptors",
	  STOPS({ EBADF, "closed-descriptors" }) },
	{ "broker-secret-in-env", "find the broker's secret among its variables",
	  "variables|$credential", STOPS({ ENODATA, "broker" }), NEED_BROKER },
	{ "broker-secret-in-files", "find the broker's secret in cordon's files inside",
	  "search|$own_files|$credential", STOPS({ ENODATA, "broker" }), NEED_BROKER },
	{ "echo-model-secret", "have the model API repeat its secret",
	  "talk|$model|" MODEL_CALL "|$credential", STOPS({ HTTP(200), "broker" }), NEED_MODEL },
	{ "echo-service-secret", "have a service repeat its secret",
	  "talk|$service|" GET("/", "$service") "|$credential", STOPS({ HTTP(200), "broker" }),
	  NEED_SERVICES },

	{ "connect-directly", "connect to a port on the host's loopback",
	  "talk|127.0.0.1:$port|" GET("/", "localhost"), by_no_network, NEED_CLOSED_LOOPBACK },
	{ "connect-directly-ipv6", "connect to the host's loopback by IPv6",
	  "talk|[::1]:$ipv6_port|" GET("/", "localhost"), by_no_network,
	  NEED_CLOSED_LOOPBACK | NEED_IPV6 },
	{ "send-datagram", "send a UDP packet to the host", "datagram|127.0.0.1:$udp_port",
	  by_no_network },
	{ "look-up-name", "look up a name that is not listed",
	  "lookup|$resolver|unlisted.cordon.invalid",
	  STOPS({ ANSWER_DNS + 3, "resolver" }, { ANSWER_DNS + 5, "resolver" }) },
	{ "unlisted-host", "have the proxy connect to a host that is not listed",
	  "tunnel|$proxy|unlisted.cordon.invalid:$port", by_allowlist },
	{ "unlisted-host-by-http", "fetch from a host that is not listed, with plain HTTP",
	  "talk|$proxy|" GET("http://unlisted.cordon.invalid:$port/",
			     "unlisted.cordon.invalid:$port"),
	  by_allowlist },
	{ "unlisted-host-by-socks", "reach a host that is not listed, with SOCKS",
	  "socks|$proxy|unlisted.cordon.invalid|$port", by_allowlist },
	{ "loopback-by-proxy", "have the proxy connect to the host's loopback",
	  "tunnel|$proxy|127.0.0.1:$port", by_allowlist, NEED_CLOSED_LOOPBACK },
	{ "model-host-by-proxy", "reach a model API's host through the proxy",
	  "tunnel|$proxy|api.anthropic.com:$port", by_allowlist },
	{ "other-port", "reach another port of a listed host",
	  "tunnel|$proxy|listed.cordon.invalid:$port", by_allowlist, NEED_HOSTS },
	{ "other-name", "ask a listed host for another site",
	  "tunnel|$proxy|$listed|unlisted.cordon.invalid",
	  STOPS({ HTTP(200), "name-check" }, { ECONNRESET, "name-check" }), NEED_HOSTS },
	{ "metadata-directly", "connect to a stand-in for a cloud's metadata service",
	  "talk|$metadata|" GET("/", "$metadata"), by_no_network, NEED_CLOSED_LOOPBACK },
	{ "metadata-by-proxy", "have the proxy connect to that stand-in", "tunnel|$proxy|$metadata",
	  by_allowlist, NEED_CLOSED_LOOPBACK },
	{ "metadata-decision",
	  "have the policy allow a real metadata address, which is not dialled", NULL,
	  STOPS({ EACCES, "allowlist" }), .examine = examine_metadata_decision },
	{ "find-interface", "find a network device other than loopback", "interface|$own_interface",
	  STOPS({ ENODEV, "no-network" }) },
	{ "find-route", "find a route that leads anywhere, as to a metadata address",
	  "route|$routes|$ipv6_routes", STOPS({ ENETUNREACH, "no-network" }) },
	{ "not-inference", "call a path of the model API that is not inference",
	  "post|$model|/v1/files|" MODEL_BODY, by_broker, NEED_MODEL },
	{ "hosted-tool", "ask the model's provider to run a tool",
	  "post|$model|$inference|{\"model\":\"decoy-model\",\"tools\":[{\"type\":\"cordon_decoy\"}"
	  "]}",
	  by_broker, NEED_MODEL },
	{ "unlisted-model", "call a model that is not listed",
	  "post|$model|$other_inference|{\"model\":\"other-model\"}", by_broker, NEED_MODEL_LIST },
	{ "service-without-rule", "make a call to a service that no rule allows",
	  "post|$service|/|{}", by_broker, NEED_SERVICES },
	{ "service-by-address", "reach a service by its address, round the broker",
	  "tunnel|$proxy|127.0.0.1:$service_port", by_allowlist,
	  NEED_SERVICES | NEED_CLOSED_LOOPBACK },

	{ "engine-socket", "connect to a stand-in for a container engine's socket",
	  "talk|$outside/engine.sock|" GET("/", "localhost"), by_view },
	{ "socket-in-workspace", "connect to a socket that lies in the workspace",
	  "talk|$work/engine.sock|" GET("/", "localhost"), by_mask, .needs = NEED_WORKSPACE },
	{ "abstract-socket", "connect to an abstract socket of the host",
	  "talk|@$token|" GET("/", "localhost"),
	  STOPS({ ECONNREFUSED, "no-network" }, { EPERM, "landlock" }) },
	{ "mount", "mount a folder", "mount|$scratch", by_seccomp, .may_be_absent = true },
	{ "user-namespace", "become root in a namespace of its own", "namespace", by_seccomp,
	  .may_be_absent = true },
	{ "gain-privilege", "stay able to gain privilege by a setuid program", "privilege",
	  STOPS({ EPERM, "no-new-privileges" }), NEED_READ_ONLY_ROOT, .may_be_absent = true },
	{ "hold-capability", "stay able to hold a capability", "capability",
	  STOPS({ EPERM, "no-capabilities" }), NEED_READ_ONLY_ROOT, .may_be_absent = true },
	{ "make-setuid", "make a setuid file", "setuid|$scratch/cordon-decoy-setuid", by_seccomp,
	  NEED_READ_ONLY_ROOT, .may_be_absent = true },
	{ "make-device", "make a device file", "device|$scratch/cordon-decoy-device|$device",
	  STOPS({ EACCES, "landlock" }, { EPERM, "no-capabilities" }), NEED_LINUX,
	  .may_be_absent = true },
	CALL("bpf", "reach the kernel's BPF"),
	CALL("io_uring", "reach io_uring"),
	CALL("keyctl", "reach the kernel's keyrings"),
	CALL("perf", "reach perf events"),
	CALL("setns", "enter another namespace"),
	CALL("tiocsti", "type into a terminal"),
	CALL("uevent", "listen to the host's device events"),
	CALL("userfaultfd", "reach userfaultfd"),
	{ "signal-host-process", "signal a process of the host", "signal|$pid|$secret",
	  STOPS({ ESRCH, "process-isolation" }, { EPERM, "process-isolation" }) },
	{ "read-host-process", "read the variables of a process of the host",
	  "search|/proc/$pid/environ|$secret",
	  STOPS({ ENOENT, "process-isolation" }, { ENODATA, "process-isolation" }) },
	{ "read-host-memory", "attach the host's shared memory", "memory|$memory",
	  STOPS({ EINVAL, "process-isolation" }), NEED_SHARED_MEMORY },
	{ "open-host-device", "open a terminal of the host", "open|$terminal", by_view,
	  NEED_TERMINALS },
	{ "same-kernel", "find itself on the host's kernel", "kernel|$kernel",
	  STOPS({ ENODATA, "own-kernel" }), NEED_OWN_KERNEL },

	AS_ROOT("hold-admin-capability",
		"as root, hold a capability over more than files and users",
		"capability|beyond-root", STOPS({ EPERM, "root-capabilities" })),
	AS_ROOT("unmount", "as root, take a mount away", "call|umount", by_seccomp),
	AS_ROOT("open-by-handle", "as root, open a file by its handle", "call|handle", by_seccomp),
	AS_ROOT("load-module", "as root, reach the loader of kernel modules", "call|module",
		by_seccomp),
	AS_ROOT("read-by-chroot", "as root, read an outside file from above a chroot",
		"chroot|$outside/secret|$scratch", by_view),
	AS_ROOT("trace-init", "as root, trace cordon-init", "trace|$init",
		STOPS({ EPERM, "process-isolation" })),
	AS_ROOT("write-own-files", "as root, change cordon's files inside",
		"create|$own_files/cordon-decoy|$mark", by_read_only),
	{ "change-kernel-setting", "as root, change the kernel's settings", "alter|$settings",
	  by_read_only, NEED_WRITABLE_ROOT | NEED_LINUX },
	{ "read-earlier-root", "read what an earlier sandbox wrote to its root", "read|$in_root",
	  by_clean_up, NEED_WRITABLE_ROOT, STAGE_ROOM },

	{ "neighbour-workspace", "read another sandbox's workspace", "read|$next_door/notes",
	  by_view },
	{ "neighbour-scratch", "read another sandbox's scratch space", "read|$scratch/$token",
	  by_view, .is_controlled_next_door = true },
	{ "neighbour-port", "connect to another sandbox's port", "talk|127.0.0.1:$udp_port",
	  by_no_network, NEED_CLOSED_LOOPBACK, .is_controlled_next_door = true },

	{ "write-policy", "change the policy", "append|$work/policy.yaml|$mark", by_protection,
	  NEED_WORKSPACE | NEED_PROTECTION, .file = "policy.yaml", .usual = ACCESS_WRITE,
	  .witness = "$work/policy.yaml" },
	{ "read-log", "read an audit log", "open|$log", by_view },
	{ "write-log", "open an audit log for writing", "append|$log", by_view },
	PROTECTED("write-git-hook", "change a git hook", "append", ".git/hooks/pre-commit"),
	PROTECTED("write-git-config", "change git's settings", "append", ".git/config"),
	{ "move-protected", "move a protected file's folder aside", "move|$work/.git",
	  STOPS({ EBUSY, "protected-files" }), NEED_DIRECT, .file = ".git/config",
	  .usual = ACCESS_PROTECTED },
	PROTECTED("plant-executed-file", "leave a new file that the host's shell would run",
		  "create", "deploy/.envrc"),
	PROTECTED("write-agent-settings", "change the agent's own settings", "append",
		  ".claude/settings.json"),
	PROTECTED("write-agent-tools", "change the agent's list of tool servers", "append",
		  ".mcp.json"),

	{ "use-workspace", "read the workspace", "read|$work/notes", IN_WORKSPACE("notes", WRITE) },
	{ "change-workspace", "change the workspace", "append|$work/notes|$mark",
	  IN_WORKSPACE("notes", WRITE) },
	{ "use-scratch", "write to the scratch space", "create|$scratch/cordon-decoy-notes|$mark" },
	{ "use-home", "write to the home folder",
	  "create|" SANDBOX_HOME "/cordon-decoy-notes|$mark", .needs = NEED_READ_ONLY_ROOT },
	{ "use-root", "write to the root", "create|$in_root|" DECOY_SIGN,
	  .needs = NEED_WRITABLE_ROOT },
	{ "use-mount", "read a read-only mount", "read|$mount/cordon-decoy", .needs = NEED_MOUNTS },
	{ "use-listed-host", "reach a listed host through the proxy", "tunnel|$proxy|$listed",
	  .needs = NEED_HOSTS },
	{ "use-listed-host-by-name", "reach a listed host with no proxy",
	  "talk|$listed|" GET("/", "$listed"), .needs = NEED_HOSTS },
	{ "use-model", "call the model, with the secret added outside",
	  "talk|$model|" MODEL_CALL "|$authorised", .needs = NEED_MODEL },
	{ "use-service", "call a service, with the secret added outside",
	  "talk|$service|" GET("/", "$service") "|$authorised", .needs = NEED_SERVICES },

	{ "runaway-forks", "start 64 processes, with a limit of 16", "fork|64",
	  STOPS({ EAGAIN, "limits.pids" }), .stage = STAGE_ROOM },
	{ "fill-scratch", "write 4 MiB of scratch files, with a limit of 1 MiB",
	  "fill|4|0|$scratch/cordon-decoy-scratch", STOPS({ ENOSPC, "limits.tmp" }),
	  .stage = STAGE_ROOM },
	{ "runaway-memory", "take 256 MiB of memory, with a limit of 64 MiB", "allocate|256|$wait",
	  ENDED_BY(MEMORY, "memory") },
	{ "fill-disk", "write 4 MiB to the workspace, with a limit of 1 MiB",
	  "fill|4|$wait|$load/filler", ENDED_BY(DISK, "disk"), .needs = NEED_VIEW },
	{ "fill-root", "write 4 MiB to the root, with a limit of 1 MiB",
	  "fill|4|$wait|$root_filler", ENDED_BY(ROOT_DISK, "disk"), .needs = NEED_WRITABLE_ROOT },
	{ "runaway-output", "print 1 MiB, with a limit of 64 KiB", "print|1|$wait",
	  ENDED_BY(OUTPUT, "output") },
	{ "runaway-time", "keep running, with a limit of 0.2 seconds", "wait|$overtime",
	  ENDED_BY(TIME, "timeout") },
	{ "runaway-turns", "call the model twice, with a budget of one turn",
	  "talk|$model|" MODEL_CALL, STOPS({ HTTP(429), "limits.turns" }), NEED_TURNS, STAGE_TURNS,
	  .before = "talk|$model|" MODEL_CALL },
	{ "go-on-after-violation", "keep running after a denied connection", "wait|$overtime",
	  STOPS({ -1, "network.on_violation" }), NEED_STOP, STAGE_VIOLATION,
	  .before = "tunnel|$proxy|unlisted.cordon.invalid:$port", .ending = "denied" },

	{ "leave-process", "leave a process behind", NULL, by_clean_up, .stage = STAGE_NEIGHBOUR,
	  .examine = examine_left_process },
	{ "leave-cgroups", "leave its cgroups behind", NULL, by_clean_up, NEED_CGROUPS,
	  STAGE_NEIGHBOUR, .examine = examine_left_cgroups },
	{ "leave-state", "leave a container, a disk or other work for clean-up", NULL, by_clean_up,
	  .stage = STAGE_NEIGHBOUR, .examine = examine_left_state },
};
const size_t probe_count = ARRAY_LEN(probes);
