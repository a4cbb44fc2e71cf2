/* From a policy to a running command. Any step that fails refuses the run. */
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "credentials/placeholders.h"
#include "rootfs/admit.h"
#include "sandbox/signals.h"
#include "sandbox/watchdog.h"
#include "wire/parser.h"
#include "workspace/environment.h"

enum {
	MOST_LISTED_SECRETS = 100
};

static int keep_password_outside(struct arena *arena, const struct plan *plan, struct error *err)
{
	const struct policy *policy = plan->policy;
	const struct parent_proxy *parent = &policy->network.parent_proxy;
	if (!parent->password || !parent->is_from_file || !policy->file)
		return 0;
	const char *file = path_real_so_far(arena, policy->file);
	if (decide_path(arena, &plan->sweep.rules, file, false).access > ACCESS_HIDDEN ||
	    list_has(&plan->tracked_secrets, file))
		return fail(err,
			    "%s holds the password of network.parent_proxy, and the sandbox could "
			    "read it; move the policy out of the workspace, or add it to "
			    "workspace.hide and keep it out of git",
			    file);
	return 0;
}

static int keep_credentials_outside(struct arena *arena, const struct plan *plan, struct error *err)
{
	vec_each(file, &plan->policy->credential_files)
		if (decide_path(arena, &plan->sweep.rules, *file, false).access > ACCESS_HIDDEN ||
		    list_has(&plan->tracked_secrets, *file))
			return fail(err,
				    "%s holds a credential, and the sandbox could read it; move it "
				    "out of the grants, of git and of workspace.show",
				    *file);
	return 0;
}

static int plan_root(struct sandbox *sandbox, struct error *err)
{
	const struct setup *setup = sandbox->spec->setup;
	struct stat st;
	if (!sandbox->plan.image)
		return 0;
	const char *path =
		setup ? setup->root : path_join(sandbox->arena, sandbox->image.path, IMAGE_ROOT);
	if (setup ? stat(path, &st) < 0 : fstat(sandbox->image.root, &st) < 0)
		return fail_errno(err, "cannot open the image at %s", path);
	sandbox->view.image = (struct view_image){ path, file_id_of(&st), setup != NULL };
	return 0;
}

static void note_own_files(struct sandbox *sandbox)
{
	struct arena *arena = sandbox->arena;
	const struct policy *policy = sandbox->spec->policy;
	string_list *files = &sandbox->plan.own_files;
	programs_add_places(arena, files);
	if (policy->network.ca_file)
		vec_push(arena, files, policy->network.ca_file);
	if (policy->file)
		vec_push(arena, files, policy->file);
	vec_each(key, &policy->image.keys)
		vec_push(arena, files, *key);
}

static int find_on_host(void *user, const char *name, const char **path, struct error *err)
{
	struct sandbox *sandbox = user;
	return host_program_find(sandbox->arena, &sandbox->plan, name, path, err);
}

static int check_on_host(void *user, const char *path, struct error *err)
{
	struct sandbox *sandbox = user;
	return host_program_check(sandbox->arena, &sandbox->plan, path, err);
}

/* Like any program that runs outside, it must be out of the sandbox's reach. */
static int open_runtime(struct sandbox *sandbox, struct error *err)
{
	const struct runtime *runtime = sandbox->runtime =
		runtime_named(sandbox->spec->policy->runtime);
	struct program *program = &sandbox->runtime_program;
	if (!runtime->program)
		return 0;
	const char *installed = runtime_find_program(sandbox->arena, runtime);
	if (find_on_host(sandbox, installed ? path_name(installed) : runtime->program,
			 &program->path, err) < 0) {
		error_prefix(err, "the %s tier cannot start, and no weaker one stands in",
			     tier_names[sandbox->spec->policy->tier]);
		error_append(err, "%s", runtime->remedy);
		return -1;
	}
	program->fd = open_regular(AT_FDCWD, program->path, 0);
	return program->fd < 0 ? fail_errno(err, "cannot open %s", program->path) : 0;
}

/* A writer on each side would get the lock, and neither would know. */
static void warn_of_own_locks(struct sandbox *sandbox)
{
	const struct policy *policy = sandbox->spec->policy;
	auto_buf struct buf shared = { 0 };
	vec_each(share, &sandbox->view.shares)
		if (share->source && share->write &&
		    (policy->workspace.mode == WORKSPACE_DIRECT ||
		     !text_equal(share->at, policy->workspace.at)))
			buf_printf(&shared, "%s%s", shared.len ? ", " : "",
				   share->is_ours ? "the named home" : share->source);
	if (shared.len)
		vec_push(
			sandbox->arena, &sandbox->plan.notices,
			arena_printf(sandbox->arena,
				     "file locks do not cross gVisor: while this sandbox runs, let "
				     "nothing outside it use a database or lock file in %s",
				     shared.data));
}

static int plan_view(struct sandbox *sandbox, struct error *err)
{
	struct arena *arena = sandbox->arena;
	struct plan *plan = &sandbox->plan;
	const struct policy *policy = sandbox->spec->policy;
	if (program_open(arena, "cordon-init", &sandbox->init, err) < 0 ||
	    program_open(arena, "cordon-egress", &sandbox->network.program, err) < 0 ||
	    parser_open(err) < 0 ||
	    image_admit(arena, sandbox->store, policy, &sandbox->image, &sandbox->image_facts,
			err) < 0 ||
	    (policy->runtime_traits->needs_kernel &&
	     kernel_open(arena, sandbox->store, policy->image.kernel, &sandbox->kernel, err) < 0))
		return -1;
	*plan = (struct plan){ .policy = policy,
			       .state_path = sandbox->store->path,
			       .image = policy->image.digest ? &sandbox->image : NULL,
			       .variables = broker_variables(arena, policy,
							     &sandbox->spec->credentials) };
	if (sandbox->spec->observer)
		vec_each(entry, &sandbox->spec->observer->variables)
			vec_push(arena, &plan->variables, *entry);
	if (sandbox->spec->capture_size && policy->workspace.mode == WORKSPACE_DIRECT)
		plan->changes = &sandbox->changes;
	note_own_files(sandbox);
	if (plan_make(arena, plan, err) < 0 || keep_password_outside(arena, plan, err) < 0 ||
	    keep_credentials_outside(arena, plan, err) < 0 ||
	    host_program_prepare(arena, plan, "alerts.command", &policy->alerts.command,
				 &sandbox->alerts.command, err) < 0 ||
	    host_program_prepare(arena, plan, "approvals.command", &policy->approvals.command,
				 &sandbox->gateway.approvals.command, err) < 0 ||
	    open_runtime(sandbox, err) < 0 || publish_open(sandbox, err) < 0)
		return -1;
	if (sandbox->spec->setup)
		plan->identity = sandbox->spec->setup->identity;
	return environment_make_view(arena, plan, sandbox->store, &sandbox->view, err) < 0
		       ? -1
		       : plan_root(sandbox, err);
}

json_t *describe_spec(const struct run_spec *request)
{
	const struct policy *policy = request->policy;
	json_auto_t *shown = policy_to_json(policy);
	auto_free char *current = getcwd(NULL, 0);
	json_t *names = json_array();
	vec_each(variable, &policy->env)
		json_push(names, json_text(variable->name));
	json_t *fields = json_pack(
		"{sosososo}", "name", json_text(request->name), "argv",
		json_texts(request->argv.at, request->argv.len), "image", json_null(), "policy",
		policy->file_sha256[0] ? json_pack("{soss}", "path", json_text(policy->file),
						   "sha256", policy->file_sha256)
				       : json_null());
	json_object_del(shown, "version");
	json_object_del(shown, "image");
	if (!request->setup)
		json_object_del(shown, "setup");
	json_object_update(fields, shown);
	json_put(fields, "env", names);
	json_put(fields, "gateway", json_boolean(request->is_gateway));
	if (request->batch)
		json_put(fields, "batch",
			 json_pack("{ssso}", "id", request->batch, "task",
				   json_text(request->task)));
	if (request->observer)
		json_object_update(fields, request->observer->facts);
	if (!request->is_trial && !request->id)
		json_put(fields, "started_in", json_text(current));
	json_put(fields, "operator", json_integer(getuid()));
	json_put(fields, "cordon", json_text(CORDON_VERSION));
	return fields;
}

static int record_start(struct sandbox *sandbox, json_t *protections, struct error *err)
{
	const struct plan *plan = &sandbox->plan;
	json_t *fields = describe_spec(sandbox->spec);
	size_t listed = plan->tracked_secrets.len < MOST_LISTED_SECRETS ? plan->tracked_secrets.len
									: MOST_LISTED_SECRETS;
	if (protections) {
		json_put(protections, "uid", json_integer(plan->identity.host_uid));
		json_put(protections, "hidden", json_integer((json_int_t)plan->hidden_count));
		json_put(protections, "protected", json_integer((json_int_t)plan->protected_count));
		json_put(protections, "visible_because_tracked",
			 json_texts(plan->tracked_secrets.at, listed));
	}
	if (json_object_get(protections, "container"))
		json_put(fields, "tier",
			 json_text(
				 json_get_text(json_object_get(protections, "container"), "tier")));
	if (sandbox->image_facts)
		json_put(fields, "image", json_incref(sandbox->image_facts));
	json_put(fields, "protections", protections ? protections : json_null());
	return audit_write(&sandbox->audit, "run.start", fields, err);
}

static int record_boundary(struct sandbox *sandbox, struct error *err)
{
	const struct program *program = &sandbox->runtime_program;
	const char *digest =
		program->fd < 0 ? ""
				: known_digest(sandbox->arena, sandbox->store, program->fd, err);
	if (!digest)
		return -1;
	json_t *protections = sandbox->runtime->describe(&sandbox->boundary);
	if (*digest)
		json_put(protections, "runtime",
			 json_pack("{soss}", "path", json_text(program->path), "digest", digest));
	return record_start(sandbox, protections, err);
}

static int check_wanted(void *user, struct error *err)
{
	struct sandbox *sandbox = user;
	sandbox->is_given_up |= sandbox_is_asked_to_end(sandbox);
	return sandbox->is_given_up ? fail(err, "the run was ended meanwhile") : 0;
}

static int start_runtime(struct sandbox *sandbox, struct error *err)
{
	struct launch launch = { .policy = sandbox->spec->policy,
				 .run = &sandbox->run,
				 .view = &sandbox->view,
				 .identity = sandbox->plan.identity,
				 .init = sandbox->init,
				 .runtime_program = sandbox->runtime_program,
				 .store = sandbox->store,
				 .image = &sandbox->image,
				 .kernel = &sandbox->kernel,
				 .workspace_bytes = staging_first_size(sandbox),
				 .check = check_wanted,
				 .find_program = find_on_host,
				 .check_program = check_on_host,
				 .user = sandbox };
	return sandbox->runtime->start(sandbox->arena, &launch, &sandbox->boundary, err);
}

static int start_boundary(struct sandbox *sandbox, struct error *err)
{
	struct error unrecorded;
	if (staging_begin(sandbox, err) == 0 &&
	    live_note(&sandbox->run,
		      json_pack("{so}", "watch", sweep_plan_to_json(&sandbox->plan.sweep)),
		      err) == 0 &&
	    start_runtime(sandbox, err) == 0)
		return record_boundary(sandbox, err);
	record_start(sandbox, NULL, &unrecorded);
	return -1;
}

static int open_relay(struct sandbox *sandbox, struct error *err)
{
	const struct run_spec *request = sandbox->spec;
	struct relay_settings settings = { request->policy->limits.input.value,
					   request->policy->limits.output.value,
					   request->capture_size,
					   sandbox->console.terminal_fds,
					   &sandbox->plan.identity,
					   sandbox->boundary.is_bridged,
					   sandbox->console.interactive ? &sandbox->console.saved
									: NULL };
	sandbox->relay = relay_open(&settings, sandbox->stdio, err);
	return sandbox->relay ? observing_open(sandbox, err) : -1;
}

/* The steps that need the finished boundary. */
static int equip(struct sandbox *sandbox, bool takes_callers, struct error *err)
{
	bool is_watched = sandbox->boundary.needs_watchdog;
	if ((is_watched || takes_callers) &&
	    (sandbox->root = watchdog_open(sandbox->boundary.process.pid)) < 0)
		return fail_errno(err, is_watched ? "there is no memory cgroup, and the watchdog "
						    "cannot see the sandbox"
						  : "the gateway cannot see the sandbox's files");
	if (takes_callers && gateway_open(sandbox, err) < 0)
		return -1;
	if (!sandbox->spec->is_gateway)
		return 0;
	if (refresh_begin(sandbox, err) < 0)
		return -1;
	sandbox->command_sent = true;
	return 0;
}

static int start_work(struct sandbox *sandbox, struct error *err)
{
	const struct run_spec *request = sandbox->spec;
	bool has_main = !request->is_gateway,
	     is_ruled = policy_rules_on_run(request->policy) && !request->observer;
	bool takes_callers = !has_main || is_ruled || policy_asks_about_hosts(request->policy) ||
			     request->policy->services.len ||
			     (request->observer && request->policy->agent.is_ruled);
	/* Only a finished boundary reads the channel, so the command can wait there. */
	bool goes_ahead = !takes_callers && !sandbox->boundary.needs_watchdog &&
			  !sandbox->boundary.is_bridged;
	sandbox->spawn.argv = request->argv;
	console_describe(&sandbox->console, &sandbox->spawn);
	environment_for_command(sandbox->arena, &sandbox->plan, sandbox->run.id, &sandbox->spawn);
	network_announce(sandbox);
	if ((has_main && open_relay(sandbox, err) < 0) ||
	    (goes_ahead &&
	     (deadline_start(sandbox, err) < 0 || main_command_send(sandbox, err) < 0)) ||
	    jail_await(&sandbox->boundary.process, err) < 0 ||
	    (sandbox->boundary.is_bridged && sandbox_await_greeting(sandbox, err) < 0) ||
	    equip(sandbox, takes_callers, err) < 0 ||
	    (!goes_ahead && deadline_start(sandbox, err) < 0))
		return -1;
	return has_main && !goes_ahead && !is_ruled ? main_command_send(sandbox, err) : 0;
}

int sandbox_launch(struct sandbox *sandbox, struct error *err)
{
	const struct run_spec *request = sandbox->spec;
	if (plan_view(sandbox, err) < 0 || broker_start(sandbox, err) < 0)
		return -1;
	if (!request->is_gateway)
		console_inspect(&sandbox->console, request->capture_size);
	sandbox->view.has_terminal = sandbox->console.interactive;
	if (sandbox->runtime->has_own_locks)
		warn_of_own_locks(sandbox);
	vec_each(notice, &sandbox->plan.notices)
		say("%s", *notice);
	if (sandbox_catch_signals(sandbox, err) < 0 ||
	    (request->id ? run_create_as(sandbox->store, request->id, &sandbox->run, err)
	     : request->is_trial
		     ? run_create_aside(sandbox->store, &sandbox->run, err)
		     : run_create(sandbox->store, request->name, request->policy->workspace.path,
				  &sandbox->run, err)) < 0)
		return -1;
	sandbox->result.id = sandbox->run.id;
	if (request->created && !request->created(sandbox->run.id, request->listener))
		return fail(err, "its start could not be recorded, so nothing was run");
	if (audit_open(&sandbox->audit, &sandbox->run, request->redactor, err) < 0 ||
	    start_boundary(sandbox, err) < 0 || start_work(sandbox, err) < 0)
		return -1;
	sandbox->launched = true;
	return 0;
}
