/* Credentials that change: those that are read again, and tokens from an exchange. */
#include "base/text.h"
#include "base/units.h"
#include "broker/broker.h"

#define OAUTH_PATH "/v1/oauth/token"
enum {
	RENEW_AHEAD_MS = 120000,
	RENEW_PAUSE_MS = 5000,
	EXCHANGE_PATIENCE_S = 30,
	LONGEST_ANSWER = 1 << 20,
	USUAL_LIFE_S = 3600
};

struct exchange {
	struct transfer transfer; /* first, so that its callbacks find the exchange */
	struct route *route;
	struct buf request, answer;
	void (*answered)(struct route *route, const json_t *answer, const char *error);
};

static struct origin_server google_tokens = { { "oauth2.googleapis.com" }, 443, true },
			    google_projects = { { "cloudresourcemanager.googleapis.com" },
						443,
						true };

static bool is_kind(const struct route *route, const char *kind)
{
	return text_equal(json_get_text(route->credential, "kind"), kind);
}

static bool uses_tokens(const struct route *route)
{
	return is_kind(route, "federation") || is_kind(route, "profile") ||
	       is_kind(route, "google");
}

static void set_token(struct route *route, const char *token, int64_t ends_at)
{
	secrets_learn(&broker.secrets, token);
	free(route->token);
	route->token = must_have(strdup(token));
	route->token_ends_at = ends_at;
}

int route_take_credential(struct route *route, const json_t *credential, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	size_t index;
	json_t *secret;
	json_decref(route->credential);
	route->credential = json_deep_copy(credential);
	json_array_foreach(json_object_get(credential, "secrets"), index, secret)
		secrets_learn(&broker.secrets, json_string_value(secret));
	if (is_kind(route, "profile") && !route->token) {
		json_int_t ends_at = json_integer_value(json_object_get(credential, "expires_at"));
		set_token(route, json_get_text(credential, "access_token"),
			  ends_at ? ends_at * 1000 : INT64_MAX);
	}
	return is_kind(route, "google") && !google_token_request(&arena, credential, err) ? -1 : 0;
}

bool route_has_token(const struct route *route)
{
	return route->token && wall_clock_ms() < route->token_ends_at;
}

bool route_needs_renewal(const struct route *route)
{
	return uses_tokens(route) && (!route_has_token(route) ||
				      (wall_clock_ms() > route->token_ends_at - RENEW_AHEAD_MS &&
				       steady_clock_ms() - route->renewed_at > RENEW_PAUSE_MS));
}

static size_t take_answer(char *bytes, size_t size, size_t len, void *exchange)
{
	struct buf *answer = &((struct exchange *)exchange)->answer;
	buf_add(answer, bytes, len);
	return answer->len > LONGEST_ANSWER ? 0 : len;
}

static void on_ended(struct transfer *transfer, const char *error)
{
	auto_arena struct arena arena = { 0 };
	auto_free struct exchange *exchange = (struct exchange *)transfer;
	json_auto_t *answer = json_parse(slice_of(&exchange->answer));
	const json_t *problem = json_object_get(answer, "error");
	const char *host = transfer->server->host.text;
	long status = 0;
	curl_easy_getinfo(transfer->easy, CURLINFO_RESPONSE_CODE, &status);
	if (error)
		error = arena_printf(&arena, "no reply came from %s: %s", host, error);
	else if (status != 200 || !json_is_object(answer))
		error = arena_printf(&arena, "%s answered with status %ld %s", host, status,
				     json_is_string(problem) ? json_string_value(problem)
							     : json_get_text(problem, "message"));
	/* It is scrubbed before it is shortened, or a part of a secret could stay. */
	if (error)
		secrets_overwrite(&broker.secrets, (char *)error, strlen(error));
	transfer_drop(transfer);
	buf_free(&exchange->request);
	buf_free(&exchange->answer);
	exchange->answered(exchange->route, answer,
			   error ? arena_printf(&arena, "%.500s", error) : NULL);
}

static struct exchange *begin(struct route *route, struct origin_server *server, const char *path,
			      const char *body, const char *type)
{
	struct exchange *exchange = must_have(calloc(1, sizeof *exchange));
	exchange->route = route;
	buf_add_text(&exchange->request, body);
	transfer_init(&exchange->transfer, server, "POST", path, &exchange->request);
	transfer_add_header(&exchange->transfer, "Content-Type", type);
	curl_easy_setopt(exchange->transfer.easy, CURLOPT_WRITEFUNCTION, take_answer);
	curl_easy_setopt(exchange->transfer.easy, CURLOPT_WRITEDATA, exchange);
	curl_easy_setopt(exchange->transfer.easy, CURLOPT_TIMEOUT, (long)EXCHANGE_PATIENCE_S);
	exchange->transfer.ended = on_ended;
	return exchange;
}

static void on_permissions(struct route *route, const json_t *answer, const char *error)
{
	auto_arena struct arena arena = { 0 };
	const json_t *held = json_object_get(answer, "permissions");
	if (error)
		broker_give_up(arena_printf(
			&arena,
			"the service account's permissions cannot be checked, which needs the "
			"Cloud Resource Manager API: %s",
			error));
	if (held && (!json_is_array(held) || json_array_size(held)))
		broker_give_up(arena_printf(
			&arena,
			"the service account can create workloads (%.100s); use one whose role "
			"has only aiplatform.endpoints.predict",
			json_is_string(json_array_get(held, 0))
				? json_string_value(json_array_get(held, 0))
				: ""));
	broker_end_launch_step();
}

static void check_permissions(struct route *route)
{
	auto_arena struct arena arena = { 0 };
	const char *path = arena_printf(&arena, "/v1/projects/%s:testIamPermissions",
					json_get_text(route->credential, "project"));
	struct exchange *exchange = begin(route, &google_projects, path,
					  google_permissions_request(), "application/json");
	transfer_add_header(&exchange->transfer, "Authorization",
			    arena_printf(&arena, "Bearer %s", route->token));
	exchange->answered = on_permissions;
	transfer_start(&exchange->transfer);
}

static void end_renewal(struct route *route, const char *error)
{
	auto_arena struct arena arena = { 0 };
	route->is_renewing = false;
	route->renewed_at = steady_clock_ms();
	route->generation += !error;
	if (broker.is_ready)
		forward_waiting(route, error);
	else if (error)
		broker_give_up(
			arena_printf(&arena, "the model's credential gives no token: %s", error));
	else if (is_kind(route, "google"))
		check_permissions(route);
	else
		broker_end_launch_step();
}

static void on_token(struct route *route, const json_t *answer, const char *error)
{
	const char *token = json_get_text(answer, "access_token"),
		   *refresh = json_get_text(answer, "refresh_token");
	double life = json_number_value(json_object_get(answer, "expires_in"));
	if (!error && !is_sound_secret(token))
		error = "the answer holds no token that can be used";
	if (!error)
		set_token(route, token,
			  wall_clock_ms() +
				  1000 * (life >= 1 && life < 1e9 ? (int64_t)life : USUAL_LIFE_S));
	if (!error && is_kind(route, "profile")) {
		secrets_learn(&broker.secrets, refresh);
		broker_post(&broker.channel, BROKER_SAVE, MODEL_ROUTE,
			    json_pack("{sssIss*}", "access_token", token, "expires_at",
				      (json_int_t)route->token_ends_at / 1000, "refresh_token",
				      is_sound_secret(refresh) ? refresh : NULL),
			    -1);
	}
	end_renewal(route, error);
}

static void ask_for_token(struct route *route)
{
	auto_arena struct arena arena = { 0 };
	const json_t *grant = json_object_get(route->credential, "grant");
	struct exchange *exchange;
	struct error err;
	const char *form = is_kind(route, "google")
				   ? google_token_request(&arena, route->credential, &err)
				   : NULL;
	if (!form && !grant) {
		end_renewal(route,
			    "the token has run out, and there is no refresh token; log in again");
		return;
	}
	if (form) {
		exchange = begin(route, &google_tokens, "/token", form,
				 "application/x-www-form-urlencoded");
	} else {
		auto_free char *body = must_have(json_dumps(grant, JSON_COMPACT));
		exchange = begin(route, &route->server,
				 arena_printf(&arena, "%s" OAUTH_PATH, route->base), body,
				 "application/json");
		transfer_add_header(&exchange->transfer, "anthropic-beta",
				    is_kind(route, "federation")
					    ? "oauth-2025-04-20,oidc-federation-2026-04-01"
					    : "oauth-2025-04-20");
	}
	exchange->answered = on_token;
	transfer_start(&exchange->transfer);
}

void route_renew(struct route *route)
{
	if (!route->is_renewing)
		broker_post(&broker.channel, BROKER_RENEW, (uint32_t)(route - broker.routes),
			    json_object(), -1);
	route->is_renewing = true;
}

void route_hear_credential(struct route *route, const json_t *credential)
{
	struct error err;
	const char *stored = json_get_text(credential, "access_token");
	/* Another program may have refreshed the profile, and with that used up our refresh token.
	 */
	bool is_refreshed = *stored && route->token &&
			    !text_equal(stored, json_get_text(route->credential, "access_token")) &&
			    !text_equal(stored, route->token);
	if (is_refreshed) {
		free(route->token);
		route->token = NULL;
	}
	if (json_object_get(credential, "error"))
		end_renewal(route, json_get_text(credential, "error"));
	else if (route_take_credential(route, credential, &err) < 0)
		end_renewal(route, err.text);
	else if (uses_tokens(route) && !(is_refreshed && route_has_token(route)))
		ask_for_token(route);
	else
		end_renewal(route, NULL);
}

void route_launch(struct route *route)
{
	if (!uses_tokens(route) || route_has_token(route))
		return;
	broker.launch_steps++;
	route->is_renewing = true;
	ask_for_token(route);
}
