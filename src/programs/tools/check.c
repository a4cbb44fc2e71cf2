#include "base/path.h"
#include "base/text.h"
#include "programs/tools/commands.h"
#include "rootfs/admit.h"
#include "runtime/runtime.h"
#include "workspace/scan/plan.h"

int open_image_to_report(const struct invocation *call, const struct policy *policy,
			 struct image *image, struct error *err)
{
	AUTO(store_close) struct store store = { .fd = -1 };
	json_auto_t *facts = NULL;
	if (policy->image.digest && store_open(call->arena, &store, err) < 0)
		return -1;
	return image_admit(call->arena, &store, policy, image, &facts, err);
}

int command_check(const struct invocation *call, struct error *err)
{
	auto_buf struct buf text = { 0 };
	struct policy policy;
	if (call->values[OPTION_SCHEMA]) {
		json_auto_t *schema = policy_schema(all_runtimes);
		json_dumpf(schema, stdout, JSON_INDENT(2) | json_exact_reals(schema));
		buf_add_byte(&text, '\n');
	} else if (call->values[OPTION_KEYS]) {
		policy_add_reference(&text, all_runtimes);
	} else {
		struct plan plan = { .policy = &policy };
		AUTO(image_close) struct image image = NO_IMAGE;
		if (load_policy_to_report(call, &policy, err) < 0 ||
		    !(plan.state_path = store_path(call->arena, err)) ||
		    plan_check(call->arena, &plan, err) < 0 ||
		    open_image_to_report(call, &policy, &image, err) < 0)
			return -1;
		json_auto_t *shown = policy_to_report(call->arena, &policy);
		(call->values[OPTION_JSON] ? json_add_line : policy_add_yaml)(&text, shown);
	}
	fputs(buf_text(&text), stdout);
	return 0;
}
