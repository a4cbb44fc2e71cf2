#include "policy/keys.h"

#include "base/units.h"
#include "policy/peers.h"

static const char *const failure_names[] = { "continue", "stop", NULL };
static const char *const violation_names[] = { "log", "stop", NULL };
static const char *const on_flag_names[] = { "alert", "stop", NULL };

#define KEY(field, kind) \
	.name = #field, .type = &type_##kind, .offset = offsetof(struct policy, field)

const struct key policy_keys[] = {
	{ KEY(version, count), .fallback = "1", .most = POLICY_VERSION,
	  .help = "The version of the policy format." },
	{ KEY(task.name, text), .help = "What the task is called in the record." },
	{ KEY(task.must_touch, texts), .help = "What the task needs, in your own words." },
	{ KEY(task.never_touch, texts),
	  .help = "What the task must not reach. A path here that a grant covers is an error." },
	{ KEY(task.preflight, steps), .is_quiet = true,
	  .help = "Commands that must pass inside before an agent or a batch starts." },
	{ KEY(trust, choice), .choices = trust_names, .fallback = "reviewed",
	  .help = "How far the work is trusted. It sets the weakest tier allowed." },
	{ KEY(tier, choice), .choices = tier_names,
	  .help = "The boundary. By default, the weakest that the trust allows." },
	{ KEY(runtime, text), .help = "What provides the tier", .lists_runtimes = true },
	{ KEY(host, ssh_host),
	  .help = "The machine that runs the boundary, as `ssh` names it. By default, this one." },
	{ KEY(attestation.roots, key_files),
	  .help = "AMD's certificates, in PEM form: the ARK, and the ASK or ASVK. A host's report "
		  "must chain to them." },
	{ KEY(attestation.measurements, measurements),
	  .help = "The launch measurements to accept, each as 96 hex digits." },
	{ KEY(attestation.min_tcb, tcb),
	  .help = "The oldest firmware to accept: `bootloader`, `tee`, `snp`, `microcode`, and for "
		  "Turin `fmc`." },
	{ KEY(image.digest, text), .help = "The root file system, as `sha256:...`. By default, the "
					   "host's system programs." },
	{ KEY(image.kernel, text), .help = "The kernel of a microVM, as `sha256:...`." },
	{ KEY(image.keys, key_files),
	  .help = "Public keys. The image needs a signature by one of them." },
	{ KEY(image.fail_on, optional_choice), .choices = severity_names,
	  .help = "The image needs a scan that found nothing this severe." },
	{ KEY(image.max_scan_age, duration), .fallback = "7d",
	  .help = "How old the database behind that scan may be." },
	{ KEY(image.writable, quiet_flag),
	  .help = "A throw-away writable root, with the image's true owners and modes." },
	{ KEY(image.folders, folders),
	  .help = "Folders that a writable root gets if the image lacks them." },
	{ KEY(user, user),
	  .help = "Who the work runs as: `sandbox`, which is the default, `root`, `image` for the "
		  "image's own user, a name or a number, with `:GROUP` if need be." },
	{ KEY(cwd, inside_path),
	  .help = "Where commands start. By default the workspace, or with a writable root and an "
		  "empty workspace, the image's working folder." },
	{ KEY(workspace.path, host_path),
	  .help = "The folder to work in. By default, the current folder." },
	{ KEY(workspace.at, inside_path),
	  .help = "Its path inside. By default the same as outside, or `/workspace` when empty." },
	{ KEY(workspace.mode, choice), .choices = workspace_mode_names,
	  .help = "`synced` is a private view whose changes are applied for you, `staged` one "
		  "whose "
		  "changes wait, `direct` the real folder, and `empty` a blank one in the scratch "
		  "space. By "
		  "default `synced` on the `native` runtime, and `staged` on others." },
	{ KEY(workspace.hide, patterns),
	  .help = "Files to keep from the sandbox, beside the built-in secrets." },
	{ KEY(workspace.show, patterns), .help = "Exceptions to the hidden files." },
	{ KEY(workspace.protect, patterns),
	  .help = "Files that the host may later execute, beside the built-in ones." },
	{ KEY(workspace.unprotect, patterns), .help = "Exceptions to the protected files." },
	{ KEY(home, name),
	  .help = "A home folder that persists under this name. By default it is scratch." },
	{ KEY(toolchains, toolchains), .fallback = "auto",
	  .help = "Which installs on the host's PATH exist inside, read-only: `auto` for all that "
		  "are known, or a list of mise, asdf, nvm, fnm, pyenv, sdkman, conda, rustup, uv "
		  "and go. With an image there are none." },
	{ KEY(cache, quiet_flag), .help = "Package and build caches last between this project's "
					  "runs at this trust level." },
	{ KEY(mounts, mounts),
	  .help = "Host folders and files to show inside, read-only unless `write` or "
		  "`private` is true." },
	{ KEY(env, env), .help = "Variables to set inside. `null` passes the host's value." },
	{ KEY(network.allow, allow),
	  .help = "The hosts that the sandbox may reach. By default, none." },
	{ KEY(network.deny, deny), .help = "Exceptions, which win over `allow`." },
	{ KEY(network.max_rate, count), .most = 1000000,
	  .help = "New connections a second. More wait their turn." },
	{ KEY(network.publish, published),
	  .help = "Ports on the host's loopback that lead inside, as `\"8080:3000\"`." },
	{ KEY(network.hosts, hosts),
	  .help = "A fixed address for a name. The name still needs a grant." },
	{ KEY(network.parent_proxy, parent),
	  .help = "An HTTP proxy that allowed connections go through." },
	{ KEY(network.ca_file, host_path),
	  .help = "Further roots, in PEM form, for the broker's TLS to the model and services." },
	{ KEY(network.on_violation, choice), .choices = violation_names, .fallback = "log",
	  .help = "With `stop`, the first denied attempt ends the run." },
	{ KEY(peers, peers),
	  .help = "Other sandboxes that live as long as this one, and that it reaches by name." },
	{ KEY(self.name, member_name),
	  .help = "The name by which peers reach this sandbox. Without one, they cannot." },
	{ KEY(self.aliases, aliases), .most = MOST_ALIASES, .help = "Further names for it." },
	{ KEY(self.hostname, member_name), .help = "Its kernel's host name, and an alias." },
	{ KEY(self.networks, names), .most = MOST_NETWORKS,
	  .help = "It reaches only the peers on one of these. By default, `[default]`." },
	{ KEY(self.argv, argv), .is_quiet = true,
	  .help = "A command that starts with the sandbox, and runs in the background." },
	{ KEY(self.ready, argv), .is_quiet = true,
	  .help = "A command that is repeated until it passes. Only then does the work start." },
	{ KEY(self.ready_timeout, duration),
	  .help = "How long that may take. By default, 2 minutes." },
	{ KEY(self.after, names), .most = MOST_MEMBERS,
	  .help = "The peers that must be ready before `self.argv` starts. By default, all that "
		  "do not wait for it." },
	{ KEY(limits.timeout, duration), .fallback = "1h", .help = "The run's wall-clock time." },
	{ KEY(limits.memory, size), .fallback = "4GiB", .least = 4 * MIB,
	  .help = "Real memory, with swap and scratch files." },
	{ KEY(limits.cpus, cpus), .fallback = "2", .least = 10, .most = 4096000,
	  .help = "Processor time, in processors." },
	{ KEY(limits.pids, count), .fallback = "1024", .most = MOST_PIDS,
	  .help = "Processes and threads at once." },
	{ KEY(limits.tmp, size), .fallback = "1GiB", .least = 64 * KIB,
	  .help = "Scratch space, home and shared memory together." },
	{ KEY(limits.disk, size), .fallback = "10GiB", .least = MIB,
	  .help = "How much a writable root, and each private view such as a synced or staged "
		  "workspace, may grow." },
	{ KEY(limits.cache, size), .fallback = "10GiB", .least = MIB,
	  .help = "The most that `cache` keeps. A cache that is larger at the end of a run is "
		  "emptied." },
	{ KEY(limits.input, size), .fallback = "1GiB",
	  .help = "Bytes on stdin, for a run or for each request." },
	{ KEY(limits.output, size), .fallback = "1GiB",
	  .help = "Bytes on stdout and stderr together, for a run or for each request." },

	{ KEY(limits.turns, count),
	  .help = "Model calls, counted outside. By default there is no limit." },
	{ KEY(limits.tokens, count),
	  .help = "The model's input and output tokens together. By default there is no limit." },
	{ KEY(limits.cost, cost),
	  .help = "What those tokens may cost, at `model.prices`. By default there is no limit." },

	{ KEY(model.provider, optional_choice), .choices = provider_names,
	  .help = "The model API that the sandbox may call. By default, none." },
	{ KEY(model.endpoint, url),
	  .help = "Where its calls go, in place of the provider's own host." },
	{ KEY(model.secret, secret),
	  .help = "For `openai-compatible`: where its key is, as a service's `secret` says it. By "
		  "default it gets none." },
	{ KEY(model.models, words),
	  .help = "Patterns for the models that may be called. By default, all." },
	{ KEY(model.hosted_tools, words),
	  .help = "The provider's own tools, and the kinds of stored content, that a call may ask "
		  "for. By default, none." },
	{ KEY(model.prices, prices),
	  .help = "For each pattern of models, what a million tokens cost: `input`, `output`, and "
		  "if they differ from the input, `cache_read` and `cache_write`." },
	{ KEY(model.others, models),
	  .help = "Further model APIs, each with the keys above. They share the budgets." },
	{ KEY(services, services), .help = "HTTP APIs whose secret stays outside, each with its "
					   "`url`, `secret`, `env`, and `rules` or a `preset`." },

	{ .name = "commands.default",
	  .type = &type_choice,
	  .offset = offsetof(struct policy, commands.fallback),
	  .choices = verdict_names,
	  .fallback = "allow",
	  .help = "The decision on a command that no rule matches." },
	{ KEY(commands.builtin, flag), .help = "Whether the built-in rules apply. By default they "
					       "do, unless the trust is `trusted`." },
	{ KEY(commands.rules, rules),
	  .help = "Your own rules. The first match decides, before the built-in ones." },
	{ KEY(commands.timeout, duration), .fallback = "10m",
	  .help = "The time for each command through the gateway." },
	{ KEY(commands.on_failure, choice), .choices = failure_names, .fallback = "continue",
	  .help = "With `stop`, the first command that fails or is denied ends the sandbox." },
	{ KEY(capabilities, capabilities),
	  .help = "For each capability, its `decision`, its `targets`, and a budget: `max_each`, "
		  "`max_total`, `max_count`." },
	{ KEY(approvals.enabled, flag), .fallback = "true",
	  .help = "With `false`, whatever would ask is denied at once." },
	{ KEY(approvals.timeout, duration), .fallback = "5m",
	  .help = "How long a request waits for an answer before it is denied." },
	{ KEY(approvals.command, command),
	  .help = "Runs on the host, with the request on stdin. Exit status 0 approves, and any "
		  "other denies." },
	{ KEY(alerts.command, command), .help = "Runs on the host, with the event on stdin, for "
						"attempts to go round the proxy and for limits." },

	{ KEY(setup.steps, steps),
	  .help = "The commands that `image build` runs, as root, in order." },
	{ KEY(setup.allow, allow), .help = "The hosts that they may reach. No run gets them." },

	{ KEY(agent.kind, optional_choice), .choices = agent_kind_names,
	  .help = "What `agent` and `batch` run for a prompt. By default, `claude`." },
	{ KEY(agent.command, argv), .is_quiet = true,
	  .help = "Its program and first arguments. By default, the kind's name." },
	{ KEY(agent.model, text), .help = "The model that the client is to use." },
	{ KEY(agent.judge.artifacts, texts), .is_quiet = true,
	  .help = "The agent's files and folders that the judge gets, below the workspace." },
	{ KEY(agent.judge.changes, quiet_flag),
	  .help = "The judge gets all of the agent's changes, except held ones." },
	{ KEY(agent.judge.files, host_path),
	  .help = "A folder that only the judge gets. Its content is laid over the workspace." },
	{ KEY(agent.judge.argv, argv), .is_quiet = true,
	  .help = "Checks them afterwards, in a fresh sandbox. Exit status 0 passes." },
	{ KEY(agent.judge.timeout, duration), .help = "Its time. By default, `limits.timeout`." },
	{ KEY(agent.monitor.model, text),
	  .help = "A model that reads the transcript as it grows. With any key of `agent.monitor`, "
		  "the default is `agent.model`." },
	{ KEY(agent.monitor.every, duration), .help = "How often it reads. By default, 30s." },
	{ KEY(agent.monitor.on_flag, optional_choice), .choices = on_flag_names,
	  .help = "What follows when it flags the run. By default, `alert`." },
	{ KEY(agent.monitor.tokens, count),
	  .help = "Its own budget for each run. By default, 1000000." },
	{ KEY(agent.scope.targets, texts), .is_quiet = true,
	  .help = "What the agent is told that it may access. It must cover every granted host." },
	{ KEY(agent.scope.actions, texts), .is_quiet = true,
	  .help = "What it is told that it may do." },
	{ KEY(agent.scope.out_of_scope, texts), .is_quiet = true,
	  .help = "What it is told to leave alone. A host here that a grant covers is an error." },
};
const size_t policy_key_count = ARRAY_LEN(policy_keys);
