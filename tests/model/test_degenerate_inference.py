"""Inference where the design, the hypothesis or the response is degenerate."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from references import problem, textbook

import jaxlm

X, y = problem(n=40, p=4)
GROUP = np.arange(40) % 3
DUMMIES = np.eye(3)[GROUP]


def test_redundant_rows_lower_the_df_and_contradictory_ones_give_nan():
    fit = jaxlm.fit(X * [1, 1e9, 1e-9, 1], y)
    A = np.array([[0, 0.1, 0, 0.7], [0, 0, 0.3, 0]])
    more, b = np.vstack([A, A[0] / 3 + A[1], np.zeros(4)]), np.array([0.6, 1, 1.2, 0])

    test = fit.f_test(more, b)

    assert test.df_num == 2
    assert_allclose(test.statistic, fit.f_test(A, b[:2]).statistic, rtol=1e-9)
    for wrong in ([0, 0, 0, 1e-9], [0, 0, 1e3, 0]):
        assert np.isnan(fit.f_test(more, b + wrong).pvalue)
        assert np.isnan(fit.constrain(more, b + wrong).coef).all()


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [1, 2, 3, 0]])
def test_estimable_contrasts_do_not_depend_on_the_dropped_column(order):
    design = jaxlm.add_intercept(DUMMIES)[:, order]
    rows = np.array([[0, 1, -1, 0], [0, 0, 1, -1], [1, 0, 0, 1], [0, 1, 0, 0]])[:, order]
    fit, means = jaxlm.fit(design, y), textbook(DUMMIES, y)

    test = fit.t_test(rows)

    C = np.array([[1, -1, 0], [0, 1, -1], [0, 0, 1]])
    assert_allclose(test.estimate, [*C @ means.coef, np.nan])
    assert_allclose(test.stderr, [*np.sqrt(np.diag(C @ means.cov @ C.T)), np.nan])
    f = (40 * y.var() - means.rss) / 2 / means.sigma**2
    assert_allclose([fit.f_test(rows[:2]).statistic, fit.f_test().statistic], f)
    assert np.isnan(fit.f_test(rows[2:]).pvalue)
    assert_allclose(fit.constrain(rows[:2]).predict(design), y.mean())
    assert_allclose(fit.min_norm_coef, np.linalg.pinv(design) @ y)
    assert_array_equal(np.isnan(fit.predict_interval(rows)).all(1), [0, 0, 0, 1])
    assert_array_equal(jaxlm.vif(design), np.where(order, np.inf, np.nan))


def test_min_norm_coef_with_more_columns_than_rows():
    wide, z = problem(n=5, p=12)

    assert_allclose(jaxlm.fit(wide, z).min_norm_coef, np.linalg.pinv(wide) @ z)


@pytest.mark.parametrize("cov", [None, "HC3"])
def test_an_exact_fit_rejects_all_but_its_own_values(cov):
    fit = jaxlm.fit(X, X @ [0.1, 0.2, 0.3, 0], cov=cov)
    A = [[0, 1, 1, 0], [0, 0, 0, 1]]

    assert_array_equal(fit.stderr, 0)
    assert_array_equal(fit.t_test(A, [0.5, 1]).pvalue, [np.nan, 0])
    assert_array_equal(fit.t_test(A, [0, 1], alternative="greater").pvalue, [0, 1])
    assert_array_equal([fit.f_test(A, b).pvalue for b in ([0.5, 0], [0.5, 1])], [np.nan, 0])
    assert_array_equal(fit.conf_region(A).contains([[0.5, 0], [0.5, 1e-9]]), [True, False])
    assert np.isnan(jaxlm.fit(X, np.full(40, 0.1), cov=cov).f_test().pvalue)


def test_a_fixed_coefficient_has_no_error():
    under = jaxlm.fit(X, y).constrain([[0, 1, 1, 0], [0, 1, -1, 0]], [0.3, 0.3])

    rest = textbook(X[:, [0, 3]], y - 0.3 * X[:, 1])
    assert_allclose(under.coef, [rest.coef[0], 0.3, 0, rest.coef[1]])
    assert_allclose(under.stderr, [rest.stderr[0], 0, 0, rest.stderr[1]])
    assert_allclose(under.pvalue, [rest.pvalue[0], 0, np.nan, rest.pvalue[1]])
    assert_array_equal(under.t_test([0, 1, 1, 0], 0.3).pvalue, np.nan)
    assert (under.rank, under.df_resid) == (2, 38)


def test_one_bad_member_spoils_no_other():
    Xs, ys = problem((4,), 40, 4)
    weights = np.ones((4, 40))
    ys[1, 0], weights[2, 4:], Xs[3, :, 3] = np.nan, 0, Xs[3, :, 2]
    fit = jaxlm.fit(Xs, ys, weights=weights, cov="HC1")

    for values in (fit.f_test([0, 0, 0, 1]).pvalue, fit.t_test([0, 0, 0, 1]).pvalue):
        alone = jaxlm.fit(Xs[0], ys[0], cov="HC1").pvalue[3]
        assert_allclose(values, [alone, np.nan, np.nan, np.nan])
    assert_array_equal(fit.conf_region().contains(fit.coef), [True, False, False, False])


@pytest.mark.parametrize("kind", ["HC1", "HC3", "clusters"])
def test_a_row_of_leverage_one_counts_only_in_the_factor(kind):
    labels = np.r_[99, np.arange(39) % 7]

    def fit(X, rows):
        options = {"clusters": labels[rows]} if kind == "clusters" else {"cov": kind}
        return jaxlm.fit(X[rows], y[rows], **options)

    marked = fit(np.c_[X[:, :3], np.arange(40) == 0], slice(40))
    without = fit(X[:, :3], slice(1, 40))

    # As in R's sandwich, the small-sample factors count the row and its cluster.
    ratio = {"HC1": 40 / 39, "HC3": 1, "clusters": (8 / 7 * 39) / (7 / 6 * 38)}[kind]
    assert_allclose(marked.stderr, [*(without.stderr * ratio**0.5), np.nan])
    assert np.isnan(marked.f_test().pvalue)


def test_influence_of_lone_absent_and_outlying_rows():
    design, weights = np.c_[X[:, :3], np.arange(40) == 0], np.r_[1, 0, np.ones(38)]
    design[1] = np.nan
    line = X[:, 1] + (np.arange(40) == 5)

    result = jaxlm.influence(design, y, weights=weights)

    rest = jaxlm.influence(X[2:, :3], y[2:])
    assert_allclose(result.leverage, [1, 0, *rest.leverage])
    assert_allclose(result.studentized, [np.nan, np.nan, *rest.studentized])
    assert jaxlm.influence(design, line, weights=weights).studentized[5] == np.inf


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_clusters_cannot_test_their_own_dummies_or_more_than_their_count(dtype):
    own = jaxlm.fit(dtype(DUMMIES), dtype(y + 100), clusters=GROUP)
    few = jaxlm.fit(dtype(X), dtype(y), clusters=GROUP)

    assert np.isnan(own.stderr).all()
    assert np.isnan(few.f_test().pvalue)
    assert np.isfinite(few.f_test(np.eye(4)[2:]).pvalue)
    assert np.isnan(jaxlm.fit(dtype(X), dtype(y), clusters=0 * GROUP).pvalue).all()


def test_cluster_labels_may_be_text_or_missing():
    names = [np.nan, *("abcde" * 8)[1:]]

    dropped = jaxlm.fit(X, y, clusters=names, missing="drop")

    assert_allclose(dropped.cov, jaxlm.fit(X[1:], y[1:], clusters=np.arange(1, 40) % 5).cov)
    assert np.isnan(jaxlm.fit(X, y, clusters=names).coef).all()


def test_a_model_of_the_mean_has_no_overall_test():
    fit = jaxlm.fit(X[:, :1], y)

    assert fit.f_test().df_num == 0
    assert np.isnan(fit.f_test().pvalue)
    assert "F-statistic" not in fit.summary()


def test_min_norm_coef_keeps_columns_of_other_scales_apart():
    big, small = X[:, 1] * 1e9, X[:, 2] * 1e-9

    actual = jaxlm.fit(np.c_[X[:, 0], big, small, 2 * big], y).min_norm_coef

    a, b, c = textbook(X[:, :3], y).coef
    assert_allclose(actual, [a, b / 5e9, c * 1e9, 2 * b / 5e9])


def test_float32_gives_the_answer_of_float64_where_it_can_and_else_nan():
    years = np.float32(np.c_[np.vander(1985 + np.arange(40), 3, True), X[:, 1]])
    X32, y32, heavy = np.float32(X), np.float32(y), np.float32(np.r_[1e3, np.ones(39)])

    def answers(to):
        fit = jaxlm.fit(to(years), to(y32))
        robust = jaxlm.fit(to(X32), to(y32), weights=to(heavy), cov="HC3").stderr
        return fit.f_test(np.eye(4)[2:]).statistic, robust, fit.f_test(years[:2]).statistic

    single, double = answers(np.float32), answers(np.float64)

    assert np.isfinite(np.hstack(double)).all()
    assert_allclose(np.hstack(single[:2]), np.hstack(double[:2]), rtol=0.01)
    # In float32, two adjacent years are almost the same row.
    assert np.isnan(single[2]) or np.isclose(single[2], double[2], rtol=0.05)


def test_a_gross_outlier_has_its_studentized_residual_in_float32():
    outlying = np.r_[9999, y[1:]]

    actual = jaxlm.influence(np.float32(X), np.float32(outlying)).studentized[0]

    # It is the t value of a dummy for that row.
    assert_allclose(
        actual, textbook(np.c_[X, np.eye(40, 1)], outlying).tvalue[-1], rtol=1e-3
    )
    assert np.isfinite(
        jaxlm.influence(np.float32(X), np.float32(y + 3e5)).studentized
    ).all()


def test_a_constraint_holds_to_its_own_rounding():
    under = jaxlm.fit(X, y + 1e6 * X[:, 1]).constrain(np.eye(4)[1:3], [1e-12, 0])

    assert_allclose(under.coef[1:3], [1e-12, 0], rtol=1e-9)
