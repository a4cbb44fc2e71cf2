/* Starts the policy's runtime as a launch here would, and removes it again. */
#include <sys/utsname.h>

#include "base/path.h"
#include "base/text.h"
#include "programs/serve/server.h"

/* The guest shares no folder with this machine, so it can have written none of its programs. */
static int accept_program(void *user, const char *path, struct error *err)
{
	return 0;
}

static int find_program(void *user, const char *name, const char **path, struct error *err)
{
	*path = tool_find(((struct server *)user)->arena, name);
	return *path ? 0 : fail(err, "%s is not installed there, or not on the PATH", name);
}

int server_check_runtime(struct server *server, struct error *err)
{
	const struct runtime *runtime = runtime_named(server->policy.runtime);
	const char *path;
	return runtime->program && find_program(server, runtime->program, &path, err) < 0
		       ? fail_adding(err, "no weaker tier stands in; on that host, %s",
				     runtime->remedy)
		       : 0;
}

static int open_programs(struct server *server, struct launch *launch, struct error *err)
{
	const struct runtime *runtime = server->runtime;
	struct program *program = &launch->runtime_program;
	if (program_open(server->arena, "cordon-init", &launch->init, err) < 0)
		return -1;
	if (!runtime->program)
		return 0;
	program->path = runtime_find_program(server->arena, runtime);
	program->fd = program->path ? open_regular(AT_FDCWD, program->path, 0) : -1;
	return program->fd < 0 ? fail_errno(err, "cannot open %s", runtime->program) : 0;
}

static json_t *describe(const struct server *server, const struct launch *launch, struct error *err)
{
	const struct guest_setup *setup = &server->guest.setup;
	struct utsname kernel = { 0 };
	const char *digest = NULL;
	if (launch->runtime_program.fd >= 0 &&
	    !(digest =
		      known_digest(server->arena, &server->store, launch->runtime_program.fd, err)))
		return NULL;
	uname(&kernel);
	json_t *claims = server->runtime->describe(&server->boundary);
	json_put(claims, "host",
		 json_pack("{sssIsoso}", "run", server->run.id, "uid",
			   (json_int_t)launch->identity.host_uid, "kernel",
			   json_text(kernel.release), "runtime", json_text(digest)));
	json_put(claims, "guest_limits_pids", json_boolean(setup->fixed.pids));
	json_put(claims, "guest_limits_disk", json_boolean(setup->fixed.disk));
	return claims;
}

json_t *server_start_guest(struct server *server, struct error *err)
{
	const struct host_job *job = &server->job;
	const struct image *image = &server->image;
	struct view view = { .files = job->setup.files,
			     .scratch_size = server->policy.limits.tmp.value,
			     .has_terminal = job->fixed.has_terminal };
	struct launch launch = { .policy = &server->policy,
				 .run = &server->run,
				 .view = &view,
				 .identity = identity_choose(NULL),
				 .remote = &server->guest,
				 .init.fd = -1,
				 .runtime_program.fd = -1,
				 .store = &server->store,
				 .image = image,
				 .kernel = &server->kernel,
				 .workspace_bytes = job->fixed.workspace_bytes,
				 .check = server_check,
				 .find_program = find_program,
				 .check_program = accept_program,
				 .user = server };
	if (!server->policy.image.writable)
		view.image = (struct view_image){ image->trees_folder, image->tree_paths };
	/* Only inside. On this host it is the user who logged in, or for root an unused one. */
	launch.identity.uid = (uid_t)job->fixed.uid;
	launch.identity.gid = (gid_t)job->fixed.gid;
	server->guest.setup = job->setup;
	server->runtime = runtime_named(server->policy.runtime);
	json_t *claims = open_programs(server, &launch, err) < 0 ||
					 server->runtime->start(server->arena, &launch,
								&server->boundary, err) < 0
				 ? NULL
				 : describe(server, &launch, err);
	close_fd(&launch.init.fd);
	close_fd(&launch.runtime_program.fd);
	return claims;
}

int server_remove_guest(struct server *server, struct error *err)
{
	struct boundary *boundary = &server->boundary;
	string_list cgroups = cgroups_paths(server->arena, &boundary->cgroups);
	runtime_ends_close(&server->guest.ends);
	int status = server->runtime
			     ? boundary_end(server->runtime, boundary, &server->run, false, err)
			     : 0;
	vec_each(path, &cgroups)
		if (status == 0)
			status = cgroup_remove(*path, err);
	cgroups_leave(&boundary->cgroups);
	boundary_free(server->runtime, boundary);
	if (status == 0 && server->run.dir >= 0)
		status = run_remove(&server->store, server->run.id, err);
	/* While the live entry stays, a later command finishes the job. */
	if (status == 0)
		live_release(&server->store, &server->run);
	return status;
}
