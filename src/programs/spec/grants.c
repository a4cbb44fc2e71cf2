/* The parts of the spec that say what is granted. */
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "policy/decide.h"
#include "policy/peers.h"
#include "programs/spec/spec.h"
#include "workspace/scan/plan.h"

/* Its reason and its end, as one or two sentences. */
static const char *grounds_of(struct spec *spec, const struct grant *grant, const char *key,
			      const char *what)
{
	bool has_reason = grant->reason && grant->reason[strspn(grant->reason, " \t\r\n")];
	if (!has_reason)
		document_todo(&spec->document, "Give %s a reason, as in {%s: ..., reason: ...}.",
			      what, key);
	return arena_printf(
		spec->arena, "Reason: %s%s%s%s", has_reason ? grant->reason : "none is given",
		has_reason && text_ends(grant->reason, ".") ? "" : ".",
		grant->until ? " It ends at " : "",
		grant->until ? arena_printf(spec->arena, "%s.", format_moment(grant->until).text)
			     : "");
}

static void write_patterns(struct spec *spec, const pattern_list *patterns, const char *lead)
{
	string_list texts = { 0 };
	vec_each(pattern, patterns)
		vec_push(spec->arena, &texts, pattern->text);
	if (texts.len)
		document_item(&spec->document, "%s: %s.", lead, text_list(spec->arena, &texts, ""));
}

static void write_mount_table(struct spec *spec, const struct plan *plan)
{
	static const char *const scopes[] = {
		[WORKSPACE_DIRECT] = "read and write, on the real folder",
		[WORKSPACE_STAGED] = "read and write, on a private copy; nothing reaches the host "
				     "before it is exported",
		[WORKSPACE_SYNCED] = "read and write, on a private view; changes are applied, "
				     "except those that the host could execute",
		[WORKSPACE_EMPTY] = "read and write, in the scratch space"
	};
	const struct policy *policy = spec->policy;
	struct document *document = &spec->document;
	struct arena *arena = spec->arena;
	bool on_copies = policy_works_on_copies(policy);
	document_table(document, "Inside", "From", "Scope", "Why");
	if (policy->workspace.path || policy_has_blank_workspace(policy))
		document_row(document, policy->workspace.at,
			     policy->workspace.path ? policy->workspace.path : "nothing",
			     scopes[policy->workspace.mode], "It is the workspace.");
	vec_each(mount, &policy->mounts)
		document_row(
			document, mount->at, mount->path,
			mount->write ? "read and write, on the real files"
			: mount->is_private
				? "read and write, on a private view that never reaches the host"
			: on_copies ? "read only, on a copy"
				    : "read only",
			grounds_of(spec, &mount->grant, "path",
				   arena_printf(arena, "the mount of %s", mount->path)));
	document_row(document,
		     policy->image.digest ? "/" : "/usr, /bin, /sbin, /lib*, parts of /etc",
		     policy->image.digest ? "the image" : "the host",
		     policy->image.writable ? "read and write, with the image's owners; gone after "
					      "the run, and the image is unchanged"
					    : "read only",
		     "They hold the programs.");
	vec_each(toolchain, &plan->toolchains.all)
		vec_each(share, &toolchain->shares)
			document_row(document, share->at, share->source, "read only",
				     arena_printf(arena,
						  "It is a toolchain on the operator's PATH: %s.",
						  toolchain->name));
	if (policy->cache)
		document_row(
			document, "the caches in " SANDBOX_HOME,
			"this project's folder in cordon's state",
			arena_printf(
				arena,
				"read and write; up to %s of them last between runs of this trust",
				format_size(policy->limits.cache.value).text),
			"The policy has `cache`.");
	if (policy->home || !policy->image.writable)
		document_row(
			document, SANDBOX_HOME,
			policy->home ? arena_printf(arena, "the home '%s' in cordon's state",
						    policy->home)
				     : "memory",
			policy->home
				? "read and write; it lasts between runs, and has no size limit"
				: "read and write; gone after the run",
			"It is the home folder.");
	string_list scratch = { 0 };
	array_each(folder, scratch_folders)
		if (!policy_occupies(policy, *folder) && !text_equal(*folder, SANDBOX_HOME) &&
		    (!policy->image.writable || path_within("/dev", *folder)))
			vec_push(arena, &scratch, *folder);
	document_row(document, text_list(arena, &scratch, ""), "memory",
		     "read and write; gone after the run", "They are scratch space.");
	document_row(document, "/proc, /dev", "the sandbox itself",
		     "its own processes, and harmless devices", "Programs need them.");
}

void spec_files(struct spec *spec)
{
	const struct policy *policy = spec->policy;
	struct document *document = &spec->document;
	struct plan plan = { .policy = policy, .state_path = spec->store->path };
	string_list passed = { 0 }, set = { 0 };
	struct error err;
	document_section(document, "mounts", "2. Mounts");
	if (plan_check(spec->arena, &plan, &err) < 0)
		document_todo(document, "A launch would be refused: %s", err.text);
	else
		toolchains_find(spec->arena, &plan);
	write_mount_table(spec, &plan);
	document_text(document, "Nothing else of the host exists inside. Within the grants:");
	document_item(document, "Known kinds of secret, such as .env files and private keys, are "
				"hidden, unless git tracks the same content.");
	write_patterns(spec, &policy->workspace.hide, "Also hidden");
	write_patterns(spec, &policy->workspace.show, "Shown all the same");
	document_item(document, "Files that the host runs by itself, such as git hooks and agents' "
				"settings, are read-only, or are held back for review.");
	write_patterns(spec, &policy->workspace.protect, "Also protected");
	write_patterns(spec, &policy->workspace.unprotect, "Writable all the same");
	vec_each(variable, &policy->env)
		vec_push(spec->arena, variable->value ? &set : &passed, variable->name);
	document_text(
		document,
		"Variables that get the host's value: %s. Variables that the policy sets: %s.",
		text_list(spec->arena, &passed, "none"), text_list(spec->arena, &set, "none"));
}

static const char *entry_in_words(struct arena *arena, const struct net_entry *entry)
{
	const char *ports = entry->first_port == entry->last_port
				    ? arena_printf(arena, "port %u", entry->first_port)
			    : entry->first_port <= 1 && entry->last_port == UINT16_MAX
				    ? "any port"
				    : arena_printf(arena, "ports %u to %u", entry->first_port,
						   entry->last_port);
	return entry->kind == ENTRY_WILDCARD
		       ? arena_printf(arena, "%s%s%s, on %s",
				      entry->covers_suffix ? "" : "any name below ",
				      entry->host.text,
				      entry->covers_suffix ? " and any name below it" : "", ports)
	       : entry->kind == ENTRY_RANGE
		       ? arena_printf(arena, "any address and port in %s", entry->text)
	       : host_is_localhost(&entry->host)
		       ? arena_printf(arena, "the host's own loopback, on %s", ports)
		       : arena_printf(arena, "%s, on %s", entry->host.text, ports);
}

static const char *decision_in_words(const struct policy *policy, const char *capability,
				     struct stated_verdict decision)
{
	const char *const words[] = { "allowed",
				      policy->approvals.enabled ? "put to a person"
								: "denied, since approvals are off",
				      "denied" };
	const struct capability *named = capability ? capability_named(policy, capability) : NULL;
	bool is_overruled =
		named && named->decision.stated && named->decision.verdict > decision.verdict;
	return words[capability && (!decision.stated || is_overruled)
			     ? capability_verdict(policy, capability)
			     : decision.verdict];
}

static void write_service(struct spec *spec, const struct service *service)
{
	struct arena *arena = spec->arena;
	auto_buf struct buf rules = { 0 };
	if (service->rules.len > 1)
		buf_add_text(&rules, "The first rule that matches decides. ");
	vec_each(rule, &service->rules)
		buf_printf(&rules, "%s %s is %s%s%s. ", text_list(arena, &rule->methods, ""),
			   rule->path,
			   decision_in_words(spec->policy, rule->capability, rule->decision),
			   rule->capability ? ", and counts as " : "",
			   rule->capability ? rule->capability : "");
	document_item(
		&spec->document,
		"It may call the service '%s' at %s%s. %s%sAny other call is denied. %s",
		service->name, service->url.text,
		service->secret.header ? ", whose secret stays outside" : "", buf_text(&rules),
		service->is_git ? "A git fetch is allowed, and a push counts as external-write. "
				: "",
		grounds_of(spec, &service->grant, "url",
			   arena_printf(arena, "services.%s", service->name)));
}

static void write_peer(struct spec *spec, size_t index)
{
	struct arena *arena = spec->arena;
	const struct peer *peer = member_at(spec->policy, index);
	string_list hosts = { 0 }, mounts = { 0 };
	vec_each(entry, &peer->allow)
		vec_push(arena, &hosts, entry_in_words(arena, entry));
	vec_each(mount, &peer->mounts)
		list_printf(arena, &mounts, "%s (%s)", mount->path,
			    mount->write && !mount->is_private ? "written" : "read");
	document_item(
		&spec->document,
		"It %s connect to the peer %s, which runs the image %s in a sandbox of its own. "
		"That peer's hosts: %s. Its files of this host: %s.",
		member_reaches(spec->policy, 0, index) ? "may" : "cannot itself", peer->name,
		peer->image, text_list(arena, &hosts, "none"), text_list(arena, &mounts, "none"));
}

void spec_network(struct spec *spec)
{
	const struct policy *policy = spec->policy;
	const struct network_policy *network = &policy->network;
	struct document *document = &spec->document;
	struct arena *arena = spec->arena;
	enum verdict unknown = capability_verdict(policy, CAPABILITY_UNKNOWN_HOST);
	document_section(document, "network", "3. Network");
	document_text(
		document,
		"The sandbox has no network device that leads out. Only TCP leaves it, through a "
		"proxy outside. Only listed names are looked up.");
	vec_each(entry, &network->allow)
		document_item(
			document, "It may connect to %s%s. %s", entry_in_words(arena, entry),
			entry->raw ? ", with no check of the name that it asks for there" : "",
			grounds_of(spec, &entry->grant, "to",
				   arena_printf(arena, "'%s' in network.allow", entry->text)));
	vec_each(entry, &network->deny)
		document_item(document, "It may never connect to %s.",
			      entry_in_words(arena, entry));
	vec_each(fixed, &network->hosts)
		document_item(document, "The name %s always stands for %s.", fixed->name.text,
			      host_from_ip(&fixed->address).text);
	for (size_t i = 0; i < model_count(policy); i++) {
		const struct model_policy *model = model_at(policy, i);
		document_item(document,
			      "It may call the model API of %s%s%s, for inference only, and the "
			      "credential stays outside. Models: %s. The provider's own tools: %s.",
			      provider_names[model->provider], model->endpoint.text ? " at " : "",
			      model->endpoint.text ? model->endpoint.text : "",
			      text_list(arena, &model->models, "any"),
			      text_list(arena, &model->hosted_tools, "none"));
	}
	vec_each(service, &policy->services)
		write_service(spec, service);
	for (size_t i = 1; i < member_count(policy); i++)
		write_peer(spec, i);
	vec_each(port, &network->publish)
		document_item(document,
			      "Any user of the host may reach its port %u, at 127.0.0.1:%u. %s",
			      port->inside, port->outside,
			      grounds_of(spec, &port->grant, "to",
					 arena_printf(arena, "'%u:%u' in network.publish",
						      port->outside, port->inside)));
	if (network->parent_proxy.port)
		document_item(
			document,
			"Connections go through the proxy at %s, which resolves their names, so "
			"cordon cannot check the addresses.",
			authority_format(&network->parent_proxy.host, network->parent_proxy.port)
				.text);
	if (network->max_rate.value)
		document_item(document, "It may open %llu connections a second.",
			      (unsigned long long)network->max_rate.value);
	document_item(document,
		      "A connection to a host that is not granted here is %s. A cloud's metadata "
		      "service can never be granted.",
		      decision_in_words(policy, NULL, (struct stated_verdict){ true, unknown }));
}

static const char *ceiling_in_words(struct arena *arena, const struct ceiling *ceiling)
{
	return ceiling->stated ? arena_strdup(arena, decimal_format(ceiling->value).text)
			       : "no limit";
}

static const char *const built_in[] = { CAPABILITY_DESTRUCTIVE,    CAPABILITY_EXTERNAL_WRITE,
					CAPABILITY_SENSITIVE_READ, CAPABILITY_PRODUCTION,
					CAPABILITY_OPAQUE,         CAPABILITY_UNKNOWN_HOST };

/* A decision binds only where something is put to it. */
static const char *binding_in_words(struct arena *arena, const struct policy *policy,
				    const char *name)
{
	const char *decision = decision_in_words(policy, name, (struct stated_verdict){ 0 });
	bool is_for_services = text_equal(name, CAPABILITY_EXTERNAL_WRITE) && policy->services.len;
	bool is_built_in = array_any(one, built_in, text_equal(*one, name));
	bool has_rule = vec_any(rule, &policy->commands.rules,
				rule->capability && text_equal(rule->capability, name));
	bool is_unruled = policy->agent.is_stated && !policy->agent.is_ruled;
	if (!is_built_in || text_equal(name, CAPABILITY_UNKNOWN_HOST))
		return decision;
	if (is_unruled || (!policy->commands.builtin && !has_rule))
		return is_for_services
			       ? arena_printf(arena,
					      "not enforced on commands; a call to a service is %s",
					      decision)
		       : is_unruled ? "not enforced: the agent's commands meet no rule"
				    : "not enforced: the built-in rules are off";
	if (policy->agent.is_stated)
		return decision;
	return arena_printf(arena, "under start and mcp, %s; under run%s, %s", decision,
			    policy->agent.is_ruled ? "" : " and agent",
			    has_rule ? "only by your own rules" : "not enforced");
}

static void write_capabilities(struct spec *spec)
{
	const struct policy *policy = spec->policy;
	struct arena *arena = spec->arena;
	string_list names = { 0 };
	array_each(name, built_in)
		vec_push(arena, &names, *name);
	vec_each(capability, &policy->capabilities)
		list_add_once(arena, &names, capability->name);
	document_table(&spec->document, "Capability", "Decision", "Targets", "Most each time",
		       "Most in all", "Most uses");
	vec_each(name, &names) {
		const struct capability *stated = capability_named(policy, *name),
					*capability = stated ? stated : &(struct capability){ 0 };
		document_row(&spec->document, *name, binding_in_words(arena, policy, *name),
			     text_list(arena, &capability->targets,
				       capability->has_targets ? "none" : "any"),
			     ceiling_in_words(arena, &capability->max_each),
			     ceiling_in_words(arena, &capability->max_total),
			     capability->max_count
				     ? arena_printf(arena, "%llu",
						    (unsigned long long)capability->max_count)
				     : "no limit");
	}
}

void spec_approvals(struct spec *spec)
{
	const struct policy *policy = spec->policy;
	struct document *document = &spec->document;
	document_section(document, "approvals", "5. Approvals and budgets");
	if (policy->approvals.enabled)
		document_text(document,
			      "A request that is put to a person waits %s for an answer from "
			      "outside, and is then denied. An approval is for that one request.%s",
			      format_duration(policy->approvals.timeout.value).text,
			      policy->approvals.command.argv.len
				      ? " A command on the host may answer (approvals.command)."
				      : "");
	else
		document_text(document, "Approvals are off, so a request that would be put to a "
					"person is denied at once.");
	if (policy->commands.rules.len > 1)
		document_text(document, "The first rule that matches decides:");
	vec_each(rule, &policy->commands.rules) {
		auto_buf struct buf words = { 0 };
		vec_each(word, &rule->argv)
			buf_printf(&words, "%s%s", words.len ? " " : "",
				   text_shell_word(spec->arena, *word));
		document_item(document, "A command that starts with %s is %s%s%s.",
			      buf_text(&words),
			      decision_in_words(policy, rule->capability, rule->decision),
			      rule->capability ? ", and counts as " : "",
			      rule->capability ? rule->capability : "");
	}
	document_item(
		document, "%s",
		!policy->commands.builtin ? "The built-in rules for risky commands are off."
		: !policy->agent.is_stated
			? "Under `start` and `mcp`, built-in rules give risky commands the "
			  "capabilities below; opaque is for a command whose real work "
			  "cannot be seen. They do not apply to `cordon run`."
		: policy->agent.is_ruled
			? "Each shell command of the agent is put to the rules. Built-in ones "
			  "give risky commands the capabilities below; opaque is for a command "
			  "whose real work cannot be seen."
			: "The policy has no rules on commands, so the agent runs any command "
			  "unasked, such as rm -rf, within the boundary. With commands.builtin: "
			  "true, Claude Code's are put to the built-in rules.");
	document_item(document, "Any other command is %s.",
		      decision_in_words(policy, NULL,
					(struct stated_verdict){
						true, (enum verdict)policy->commands.fallback }));
	document_text(
		document,
		"A budget is for one sandbox's whole life, and is charged before the action.");
	write_capabilities(spec);
}

json_t *spec_picture(struct spec *spec)
{
	const struct policy *policy = spec->policy;
	json_t *files =
		       json_pack("[o]", json_sprintf("the workspace, %s",
						     workspace_mode_names[policy->workspace.mode])),
	       *hosts = json_array(), *brokered = json_array();
	vec_each(mount, &policy->mounts)
		json_push(files,
			  json_text(arena_printf(spec->arena, "%s %s",
						 mount->write ? "write" : "read", mount->at)));
	vec_each(entry, &policy->network.allow)
		json_push(hosts, json_text(entry->text));
	if (capability_verdict(policy, CAPABILITY_UNKNOWN_HOST) == VERDICT_ASK)
		json_array_insert_new(hosts, 0, json_text("any other, if approved"));
	for (size_t i = 0; i < model_count(policy); i++)
		json_push(brokered, json_sprintf("the model, by %s",
						 provider_names[model_at(policy, i)->provider]));
	vec_each(service, &policy->services)
		json_push(brokered, json_text(service->name));
	return json_pack("{s[sss]s[oooo]sosososo}", "outside", "policy and audit log",
			 "approvals and budgets", "credentials", "sandbox",
			 json_sprintf("%s tier, %s", tier_names[policy->tier], policy->runtime),
			 json_text(policy->image.digest ? "a pinned image" : "the host's programs"),
			 json_sprintf("%s, for %s", format_size(policy->limits.memory.value).text,
				      format_duration(policy->limits.timeout.value).text),
			 json_text("no network device"), "files", files, "hosts", hosts, "brokered",
			 brokered, "never",
			 json_texts(policy->task.never_touch.at, policy->task.never_touch.len));
}
