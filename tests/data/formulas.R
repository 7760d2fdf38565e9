# Writes formulas.json: what R answers for formulas on its own data sets.
#     LC_COLLATE=C Rscript formulas.R
library(splines)
options(width = 80, useFancyQuotes = FALSE)

# R would fold a table that is wider than the page.
wide <- function(printing) {
  options(width = 300)
  on.exit(options(width = 80))
  printing
}

cases <- list()
case <- function(item, formula, weights = NULL, ordered = NULL, new = NULL) {
  data <- as.data.frame(get(item))
  rownames(data) <- NULL
  levels <- lapply(data[ordered], function(column) levels(as.factor(column)))
  # As they are read from a file: text is sorted, and levels that are numbers are numbers.
  for (name in names(data)) if (is.factor(data[[name]])) {
    data[[name]] <- type.convert(as.character(data[[name]]), as.is = TRUE)
  }
  for (name in ordered) data[[name]] <- factor(data[[name]], levels[[name]], ordered = TRUE)
  model <- eval(bquote(lm(.(as.formula(formula)), data, weights = .(if (length(weights)) as.name(weights)))))
  fit <- summary(model)
  kept <- !is.na(coef(model))
  column <- function(j) replace(rep(NA, length(kept)), kept, fit$coefficients[, j])
  table <- head(anova(model), -1)
  rows <- as.integer(names(fitted(model)))
  rows <- rows[c(2, length(rows) %/% 2, length(rows))]
  at <- if (is.null(new)) data[rows, ] else new
  # Where a term reads mean(x), R's own predict would take the new rows' mean.
  band <- if (is.null(new)) predict(model, interval = "confidence")[as.character(rows), ]
          else suppressWarnings(predict(model, at, interval = "confidence"))
  cases[[length(cases) + 1]] <<- list(
    package = "datasets", item = item, formula = formula, weights = weights,
    ordered = levels, names = I(names(coef(model))), coef = I(unname(coef(model))),
    stderr = I(column(2)), pvalue = I(column(4)), sigma = fit$sigma,
    df_resid = model$df.residual, nobs = nobs(model), r_squared = fit$r.squared,
    adj_r_squared = fit$adj.r.squared, fstatistic = unname(fit$fstatistic[1]),
    loglik = c(logLik(model)), aic = AIC(model), anova_terms = I(rownames(table)),
    anova_f = I(table[["F value"]]), rows = rows - 1, new = new, band = unname(band),
    printed = paste(capture.output(print(model)), collapse = "\n"),
    summary = paste(capture.output(wide(print(fit))), collapse = "\n")
  )
}

for (formula in c(
  "mpg ~ wt + hp", "mpg ~ hp:wt + wt", "mpg~wt*hp-1", "mpg ~ (0 + wt) + hp + qsec",
  "mpg ~ wt + hp - 1 + 1", "mpg ~ wt + mpg + hp", "mpg ~ wt + wt^2 + hp:hp",
  "mpg ~ (wt + hp + qsec)^3 - wt:hp:qsec", "mpg ~ (wt + hp)^40", "mpg ~ .^2 - .:. + wt + hp",
  "mpg ~ . - disp - drat - gear - carb", "1/mpg ~ wt + hp", "-mpg ~ wt + I(-hp^2)",
  "mpg^2 + 1 ~ I(wt**2) + I(hp^-1)", "I(mpg > 20) ~ wt + hp", "mpg ~ I(wt/2+1e-3) + I(hp*1e5)",
  "mpg ~ log(hp, 2) + log(wt, base = 10)", "mpg ~ log2(hp) + log10(wt) + exp(-wt)",
  "mpg ~ abs(wt - 3) + sqrt (hp)", "mpg ~ I(wt - mean(wt)) + I((wt - mean(wt))^2)",
  "mpg ~ I((hp - median(hp))/sd(hp)) + pmax(wt - 3, 0)", "mpg ~ wt + I(2 * hp %% 7)",
  "mpg ~ wt + I(hp %/% 50)", "mpg ~ wt + I(hp > 100 & wt < 3.5 | am == 1)",
  "mpg ~ wt + I(!carb %in% c(1, 2))", "mpg ~ wt + I(carb %in% 2:4)",
  "mpg ~ wt + ifelse(am == 1, 'manual', 'auto')", "mpg ~ wt + as.numeric(hp > 150)",
  "mpg ~ factor(cyl)", "mpg ~ factor(cyl) - 1", "mpg ~ factor(cyl, levels = c(8, 4, 6))",
  "mpg ~ wt + factor(am, labels = c(\"auto\", \"manual\"))", "mpg ~ ordered(cyl) + wt",
  "mpg ~ relevel(factor(cyl), ref = 2)", "mpg ~ relevel(as.factor(cyl), \"8\") + wt",
  "mpg ~ C(factor(cyl), contr.sum) + wt", "mpg ~ C(factor(cyl), contr.helmert)",
  "mpg ~ wt:factor(cyl)", "mpg ~ 0 + wt:factor(am) + factor(vs)", "mpg ~ factor(am)/wt",
  "mpg ~ wt %in% factor(cyl)", "mpg ~ factor(am) + wt %in% factor(am)",
  "mpg ~ factor(cyl) * factor(gear)", "mpg ~ wt + I(2 * wt) + hp",
  "mpg ~ (factor(am) + factor(vs))/log(hp)", "mpg ~ qsec + wt %in% (factor(am) + hp)",
  "mpg ~ wt:factor(am) + factor(am):factor(vs)", "mpg ~ 0 + wt + wt:factor(am)",
  "mpg ~ 0 + wt:factor(am) + wt:factor(vs)", "mpg ~ wt + (hp - 1):qsec", "mpg ~ wt - (hp + 1)",
  "mpg ~ wt + as.numeric(as.character(factor(carb * 5)))", "mpg ~ as.character(cyl)",
  "mpg ~ round(drat, 1) + round(wt, 2)", "mpg ~ I(wt - min(wt, 0)) + I(hp / max(hp, 400))",
  "mpg ~ (wt > 3) + hp", "mpg ~ wt + I(cyl == '6')", "mpg ~ wt + as.logical(am)",
  "mpg ~ cut(wt, 3)", "mpg ~ cut(hp, c(0, 100, 150, Inf), right = FALSE)",
  "mpg ~ cut(hp, quantile(hp), include.lowest = TRUE)", "mpg ~ interaction(am, vs)",
  "mpg ~ cut(hp, seq(50, 350, by = 100), labels = c('a', 'b', 'c'))", "mpg ~ factor(x = cyl)",
  "mpg ~ wt + as.numeric(factor(cut(hp, c(0, 100, 101, 200, 400))))",
  "mpg ~ C(factor(cyl), contr.sum(3))",
  "mpg ~ poly(wt, 3)", "mpg ~ poly(wt, degree = 2, raw = TRUE)", "mpg ~ poly(wt, 1) + hp",
  "mpg ~ poly(wt, 2) * factor(am)", "mpg ~ scale(wt, scale = FALSE) + scale(hp, center = F)",
  "mpg ~ scale(wt, 3, 2) + scale(log(hp))", "mpg ~ cbind(wt, hp)", "mpg ~ 1", "mpg ~ `wt` + hp"
)) case("mtcars", formula)

outside <- list(speed = c(-3, 4, 17.5, 25, 40))
for (formula in c(
  "dist ~ bs(speed)", "dist ~ bs(speed, df = 6)", "dist ~ bs(speed, 4, degree = 2)",
  "dist ~ bs(speed, knots = 15, degree = 1)", "dist ~ 0 + bs(speed, df = 4, intercept = TRUE)",
  "dist ~ ns(speed, 2)", "dist ~ ns(speed, df = 1)", "dist ~ ns(speed, knots = c(10, 20))",
  "dist ~ ns(speed, 3, Boundary.knots = c(8, 22))", "dist ~ 0 + ns(speed, 4, intercept = T)",
  "dist ~ splines::bs(speed, knots = quantile(speed, 0.5), degree = 2)", "dist ~ poly(speed, 6)"
)) case("cars", formula, new = outside)

for (formula in c(
  "breaks ~ wool:tension", "breaks ~ wool:tension - 1", "breaks ~ wool/tension",
  "breaks ~ tension + wool:tension", "breaks ~ 0 + tension * wool", "breaks ~ .^2",
  "breaks ~ wool + I(tension == \"L\")"
)) case("warpbreaks", formula)
case("warpbreaks", "breaks ~ wool + I(tension >= 'M')", ordered = "tension")
case("ToothGrowth", "len ~ supp * dose", ordered = "dose")
case("ToothGrowth", "len ~ 0 + dose + supp", ordered = "dose")
case("esoph", "ncases ~ agegp + alcgp", ordered = c("agegp", "alcgp"))
case("airquality", "Ozone ~ scale(Solar.R) + Wind")
case("airquality", "log(Ozone) ~ ns(Solar.R, 3)")
case("airquality", "Temp ~ I(Ozone > 50) + Wind")
case("airquality", "Temp ~ is.na(Ozone) + ifelse(is.na(Ozone), 0, Ozone)")
case("airquality", "Temp ~ . - Ozone - Day - Month")
case("airquality", "Wind ~ Temp + Day", weights = "Ozone")
case("longley", "Employed ~ .")

answers <- jsonlite::toJSON(cases, auto_unbox = TRUE, digits = 12, null = "null", na = "null")
writeLines(gsub("},{\"package\"", "},\n{\"package\"", answers, fixed = TRUE), "formulas.json")
