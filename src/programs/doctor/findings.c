#include "programs/doctor/findings.h"

#include "base/text.h"

void finding_add(struct findings *findings, const char *check, const char *remedy,
		 const char *format, ...)
{
	va_list args;
	va_start(args, format);
	const char *problem = arena_vprintf(findings->arena, format, args);
	va_end(args);
	vec_each(known, &findings->list)
		if (text_equal(known->problem, problem))
			return;
	vec_push(findings->arena, &findings->list,
		 (struct finding){ .check = check, .problem = problem, .remedy = remedy });
}

json_t *findings_to_json(const struct findings *findings)
{
	json_t *list = json_array();
	vec_each(finding, &findings->list)
		json_push(list, json_pack("{sssoso}", "check", finding->check, "problem",
					  json_text(finding->problem), "remedy",
					  json_text(finding->remedy)));
	return list;
}
