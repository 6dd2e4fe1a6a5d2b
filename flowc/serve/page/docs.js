import { authorization, signIn } from "./api.js";

await signIn(document.body);
SwaggerUIBundle({
  url: "openapi.json",
  domNode: document.body.appendChild(document.createElement("div")),
  validatorUrl: null,
  requestInterceptor(request) {
    Object.assign(request.headers, authorization());
    return request;
  },
});
