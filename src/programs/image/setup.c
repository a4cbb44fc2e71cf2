#include "programs/image/setup.h"

#include "base/text.h"
#include "client/call.h"
#include "programs/image/commands.h"
#include "record/variables.h"
#include "rootfs/seal.h"
#include <poll.h>

#define LAYER_FILE "layer.tar"

int setup_read_policy(const struct invocation *call, struct launching *launching, struct error *err)
{
	/* The advice after a denial names --allow, so here it grants to set-up. */
	vec_each(override, &call->policy.overrides)
		if (override->kind == OVERRIDE_APPEND && text_equal(override->key, "network.allow"))
			override->key = "setup.allow";
	launching->is_for_setup = true;
	if (launching_prepare(call, NULL, launching, err) < 0)
		return -1;
	launching->request.is_gateway = launching->request.is_attached = true;
	launching->request.disposal = DISPOSAL_DISCARD;
	return 0;
}

int setup_narrow(const struct invocation *call, struct launching *launching, struct error *err)
{
	string_list secrets = policy_secrets(call->arena, &launching->policy);
	vec_each(secret, &secrets)
		*secret = strchr(*secret, '=') + 1;
	known_add(call->arena, &launching->redactor.known, &secrets);
	return policy_narrow_to_setup(call->arena, &launching->policy, !call->values[OPTION_YES],
				      err);
}

static int receive_layer(struct call *request, const struct run *run, const struct order *order,
			 int tar, struct buf *words, struct error *err)
{
	AUTO(progress_end) struct progress progress = { "storing the changes" };
	uint64_t done = 0;
	struct slice bytes;
	if (call_open(request, run, order, err) < 0)
		return -1;
	for (enum call_event event; (event = call_next(request, &bytes, err)) != CALL_DONE;) {
		if (event == CALL_FAILED)
			return -1;
		if (event == CALL_IDLE)
			poll(&(struct pollfd){ request->channel.fd,
					       channel_events(&request->channel) },
			     1, -1);
		if (event == CALL_STDERR && words->len < sizeof err->text)
			buf_add(words, bytes.ptr, bytes.len);
		if (event == CALL_STDOUT && write_all(tar, bytes.ptr, bytes.len) < 0)
			return fail_errno(err, "cannot write to the image store");
		if (event == CALL_STDOUT)
			progress_show(&progress, done += bytes.len);
	}
	return 0;
}

int setup_fetch_layer(struct draft *draft, const struct run *run, string_list left_out,
		      struct error *err)
{
	static const char *const own[] = { "/etc/hosts", "/etc/hostname", "/etc/resolv.conf" };
	AUTO(call_close) struct call request = NO_CALL;
	auto_buf struct buf words_inside = { 0 };
	string_list words = { 0 };
	array_each(path, own)
		vec_push(draft->arena, &words, *path);
	vec_extend(draft->arena, &words, &left_out);
	struct order order = order_of(draft->arena, OPERATION_COMMIT, words.at, words.len);
	unlinkat(draft->scratch, LAYER_FILE, 0);
	auto_close int tar =
		openat(draft->scratch, LAYER_FILE, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
	if (tar < 0)
		return fail_errno(err, "cannot write to the image store");
	if (receive_layer(&request, run, &order, tar, &words_inside, err) < 0)
		return explain_failed_call(draft->arena, run, err);
	const char *reason = json_get_text(request.reply, "reason");
	if (!request.status)
		return take_fd(&tar);
	/* cordon-init's own words have a line's end and our name. */
	char *said = arena_strdup(draft->arena, buf_text(&words_inside));
	said += text_starts(said, "cordon: ") ? strlen("cordon: ") : 0;
	error_format(err, 0, "%s", *reason ? reason : strsep(&said, "\n"));
	err->code = request.status == EXIT_LIMIT ? EDQUOT : 0;
	return -1;
}

int setup_record_failure(struct started *sandbox, int status, const char *reason)
{
	struct error err;
	started_finish(sandbox);
	/* A limit has the same status whether it was reached in a step or between two. */
	json_auto_t *result = json_read_file(sandbox->run.dir, RESULT_FILE);
	if (status < 0 && text_equal(json_get_text(result, "outcome"), "limit"))
		status = (int)json_get_int(result, "exit_code");
	json_t *fields =
		json_pack("{sssssiso}", "outcome", "failed", "cause",
			  cause_names[status < 0 ? CAUSE_ENVIRONMENT : CAUSE_WORK], "exit_code",
			  status < 0 ? EXIT_REFUSED : status, "reason", json_text(reason));
	if (result_amend(&sandbox->run, "image.fail", fields, &err) < 0)
		say("%s", err.text);
	return status;
}

int image_commit(const struct invocation *call, const struct store *store, struct error *err)
{
	AUTO(run_close) struct run run = NO_RUN;
	AUTO(image_close) struct image base = NO_IMAGE;
	AUTO(draft_close) struct draft draft = NO_DRAFT;
	if (run_find(store, call->words.at[0], &run, err) < 0)
		return -1;
	json_auto_t *start = audit_first_event(&run);
	const char *digest = json_get_text(json_object_get(start, "image"), "manifest");
	if (!*digest)
		return fail(err,
			    "run %s has no image; start a sandbox with --image and --writable-root",
			    run.id);
	if (image_open(call->arena, store, digest, &base, err) < 0 ||
	    seal_check(&base, true, err) < 0 || open_draft_for(call, store, &draft, err) < 0)
		return -1;
	draft.max_size = LARGEST_IMAGE;
	auto_close int tar = setup_fetch_layer(&draft, &run, (string_list){ 0 }, err);
	if (tar < 0 || draft_finish_with_layer(&draft, &base, tar, true, err) < 0 ||
	    draft_commit(&draft, err) < 0)
		return fail_within(err, "no image was made");
	print_stored(call, &draft);
	return 0;
}
