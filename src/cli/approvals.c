/* `cordon approvals`, `approve` and `deny`. */
#include "admission/approvals.h"
#include "base/text.h"
#include "base/tree.h"
#include "cli/cli.h"
#include "client/converse.h"

struct waiting {
	const char *asked; /* first, so that compare_strings orders them by it */
	json_t *approval;
};

static int list_live(const struct invocation *call, struct store *store, string_list *ids,
		     struct error *err)
{
	if (open_state(call, store, err) < 0)
		return -1;
	if (list_folder(call->arena, store->fd, "live", ids) < 0)
		return fail_errno(err, "cannot list the runs in %s", store->path);
	return 0;
}

static void print_approvals(const json_t *list)
{
	auto_buf struct buf text = { 0 };
	json_each(approval, list) {
		buf_add_text(&text, approval_index ? "\n" : "");
		approval_add_text(&text, approval);
	}
	fputs(buf_text(&text), stdout);
	if (!text.len)
		say("nothing waits for approval");
}

int command_approvals(const struct invocation *call, struct error *err)
{
	AUTO(store_close) struct store store = { .fd = -1 };
	struct order order = order_of(call->arena, REQUEST_APPROVALS, NULL, 0);
	VEC(struct waiting) all = { 0 };
	string_list ids = { 0 };
	if (list_live(call, &store, &ids, err) < 0)
		return -1;
	vec_each(id, &ids) {
		AUTO(run_close) struct run run = NO_RUN;
		AUTO(call_close) struct call request = NO_CALL;
		if (run_open(&store, *id, &run) < 0)
			continue;
		if (call_briefly(&request, &run, &order, err) < 0 && err->code != ECONNREFUSED)
			say("run %s: %s", *id, err->text);
		json_each(approval, request.reply)
			vec_push(call->arena, &all,
				 (struct waiting){ json_get_text(approval, "asked"),
						   json_incref(approval) });
	}
	vec_sort(&all, compare_strings);
	json_auto_t *list = json_array();
	vec_each(waiting, &all)
		json_push(list, waiting->approval);
	(call->values[OPTION_JSON] ? json_print : print_approvals)(list);
	return 0;
}

static int answer(const struct invocation *call, enum answer given, struct error *err)
{
	AUTO(store_close) struct store store = { .fd = -1 };
	const char *wanted = call->words.at[0];
	string_list ids = { 0 };
	if (list_live(call, &store, &ids, err) < 0)
		return -1;
	error_format(err, 0, "nothing waits as '%s'; `cordon approvals` lists what does", wanted);
	vec_each(id, &ids) {
		AUTO(run_close) struct run run = NO_RUN;
		if (strncmp(*id, wanted, APPROVAL_RUN_PART) == 0 &&
		    run_open(&store, *id, &run) == 0 &&
		    send_answer(&run, wanted, given, "command-line", err) == 0)
			return 0;
	}
	return -1;
}

int command_approve(const struct invocation *call, struct error *err)
{
	const char *scope =
		call->values[OPTION_FOR] ? call->values[OPTION_FOR] : answer_names[ANSWER_ONCE];
	for (enum answer given = ANSWER_ONCE; given < ANSWER_COUNT; given++)
		if (text_equal(scope, answer_names[given]))
			return answer(call, given, err);
	return fail(err, "--for is once, run or project, not '%s'", scope);
}

int command_deny(const struct invocation *call, struct error *err)
{
	return answer(call, ANSWER_DENY, err);
}
